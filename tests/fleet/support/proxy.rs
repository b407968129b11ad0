//! A TCP proxy on loopback that can cut, delay and stall what passes through it.

use std::{collections::BTreeSet, io, net::SocketAddr, time::Duration};

use lockstep::demo::runtime;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{
        TcpListener, TcpStream,
        tcp::{ReadHalf, WriteHalf},
    },
    sync::watch,
    task::AbortHandle,
};

#[derive(Clone, Copy, PartialEq)]
enum Flow {
    After(Duration),
    Stalled,
    Cut,
}

struct State {
    targets: Vec<SocketAddr>,
    flow: Flow,
    /// Connections so far. Each takes the next number.
    opened: u64,
    /// Connections up to these numbers are closed, and silent.
    closed: u64,
    frozen: u64,
    /// These connections pass nothing until their client sends something.
    held: BTreeSet<u64>,
}

pub struct Proxy {
    address: SocketAddr,
    state: watch::Sender<State>,
    accepting: AbortHandle,
}

impl Proxy {
    pub fn to(target: SocketAddr) -> Self {
        Self::balance(&[target])
    }

    /// New connections go in turn to the targets that accept.
    pub fn balance(targets: &[SocketAddr]) -> Self {
        let listener = runtime()
            .block_on(TcpListener::bind("127.0.0.1:0"))
            .unwrap();
        let address = listener.local_addr().unwrap();
        let state = watch::Sender::new(State {
            targets: targets.into(),
            flow: Flow::After(Duration::ZERO),
            opened: 0,
            closed: 0,
            frozen: 0,
            held: BTreeSet::new(),
        });
        let shared = state.clone();
        let accepting = runtime().spawn(async move {
            loop {
                let Ok((client, _)) = listener.accept().await else {
                    continue;
                };
                shared.send_modify(|state| state.opened += 1);
                tokio::spawn(carry(client, shared.borrow().opened, shared.clone()));
            }
        });
        Self {
            address,
            state,
            accepting: accepting.abort_handle(),
        }
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Closes every connection, and each new one at once.
    pub fn cut(&self) {
        self.state
            .send_modify(|state| (state.flow, state.closed) = (Flow::Cut, state.opened));
    }

    /// Keeps connections open and accepts new ones, but holds every byte back.
    pub fn stall(&self) {
        self.state.send_modify(|state| state.flow = Flow::Stalled);
    }

    /// The connections that are open now stay open and never pass another byte. New ones work.
    pub fn freeze_open_connections(&self) {
        self.state.send_modify(|state| state.frozen = state.opened);
    }

    /// Holds back what the target sends on each open connection, until its client sends something.
    /// Requests are then answered while watches lag, because those have connections of their own.
    pub fn hold_watches(&self) {
        self.state
            .send_modify(|state| state.held = (1..=state.opened).collect());
    }

    /// Holds each piece of data back for this long, in both directions.
    pub fn delay(&self, by: Duration) {
        self.state.send_modify(|state| state.flow = Flow::After(by));
    }

    /// Ends a cut, a stall, a delay or a hold of watches.
    pub fn restore(&self) {
        self.state.send_modify(|state| state.held.clear());
        self.delay(Duration::ZERO);
    }

    /// Closes every connection, and sends new ones elsewhere.
    pub fn retarget(&self, target: SocketAddr) {
        self.state
            .send_modify(|state| (state.targets, state.closed) = (vec![target], state.opened));
    }

    /// Sends new connections to these in turn and leaves open ones alone, as a Service does when its endpoints change.
    pub fn rebalance(&self, targets: &[SocketAddr]) {
        self.state
            .send_modify(|state| state.targets = targets.into());
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.accepting.abort();
        self.cut();
    }
}

async fn carry(mut client: TcpStream, number: u64, shared: watch::Sender<State>) -> io::Result<()> {
    let mut state = shared.subscribe();
    let targets = state.borrow().targets.clone();
    let mut server = connect(&targets, number).await?;
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
    let release = || {
        shared.send_if_modified(|state| state.held.remove(&number));
    };
    let (up, down) = (
        pump(from_client, to_server, number, state.clone(), release),
        pump(from_server, to_client, number, state.clone(), || ()),
    );
    tokio::select! {
        biased;
        _ = state.wait_for(|state| state.flow == Flow::Cut || number <= state.closed) => Ok(()),
        ended = futures::future::try_join(up, down) => ended.map(drop),
    }
}

async fn connect(targets: &[SocketAddr], turn: u64) -> io::Result<TcpStream> {
    for target in targets
        .iter()
        .cycle()
        .skip(turn as usize % targets.len().max(1))
        .take(targets.len())
    {
        if let Ok(server) = TcpStream::connect(target).await {
            return Ok(server);
        }
    }
    Err(io::ErrorKind::ConnectionRefused.into())
}

async fn pump(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    number: u64,
    mut state: watch::Receiver<State>,
    on_read: impl Fn(),
) -> io::Result<()> {
    let mut buffer = vec![0; 64 << 10];
    loop {
        let length = from.read(&mut buffer).await?;
        on_read();
        let flowing = |state: &State| {
            number > state.frozen
                && !state.held.contains(&number)
                && matches!(state.flow, Flow::After(_))
        };
        let flow = state
            .wait_for(flowing)
            .await
            .map_err(io::Error::other)?
            .flow;
        if let Flow::After(delay) = flow
            && !delay.is_zero()
        {
            tokio::time::sleep(delay).await;
        }
        match length {
            0 => return to.shutdown().await,
            _ => to.write_all(&buffer[..length]).await?,
        }
    }
}
