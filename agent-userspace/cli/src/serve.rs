//! `cerco serve`

use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, SocketAddr};
use std::process::ExitCode;

use anyhow::{Context, Result};
use cerco_core::kernel::DASHBOARD_TIMEOUT;
use cerco_dashboard::Dashboard;
use cerco_trace::{Error, Trace};
use tokio::net::{TcpListener, TcpSocket};

use crate::messages::say;
use crate::trace::DbArgs;

const USUAL_PORT: u16 = 7070;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Where to listen [default: 127.0.0.1:7070, or a free port if that is taken]
    #[arg(long, value_name = "ADDR:PORT", value_parser = |text: &str| cerco_project::typed::address(text, USUAL_PORT))]
    listen: Option<SocketAddr>,
    #[command(flatten)]
    db: DbArgs,
}

impl Args {
    pub(crate) fn run(self) -> Result<ExitCode> {
        let mut traces = self.db.traces()?;
        for location in [&mut traces.host, &mut traces.own] {
            location.file = std::path::absolute(&location.file)?;
            match Trace::open(&location.file) {
                Ok(_) | Err(Error::NoTrace(_)) => {}
                Err(error) => return Err(error.into()),
            }
        }
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let _inside = runtime.enter();
        let dashboard = Dashboard::new(self.listener()?, traces)?;
        if self.listen.is_some_and(|address| !address.ip().is_loopback()) {
            say!("other machines can reach this, and nothing is encrypted; an SSH tunnel is safer");
        }
        say!("the dashboard is at this address until you press Ctrl-C");
        println!("{}", dashboard.url());
        runtime.block_on(dashboard.serve())?;
        Ok(ExitCode::SUCCESS)
    }

    fn listener(&self) -> Result<TcpListener> {
        let local = |port| SocketAddr::from((Ipv4Addr::LOCALHOST, port));
        let address = self.listen.unwrap_or(local(USUAL_PORT));
        let listener = match listen(address) {
            Err(error) if error.kind() == ErrorKind::AddrInUse && self.listen.is_none() => {
                listen(local(0))
            }
            listener => listener,
        };
        listener.with_context(|| format!("can't listen at {address}; name another with --listen"))
    }
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    // The hooks know the dashboard by this, and keep runs away from it.
    rustix::net::sockopt::set_tcp_user_timeout(&socket, DASHBOARD_TIMEOUT)?;
    cerco_enforce_seccomp::mark_dashboard(&socket)?;
    socket.set_reuseaddr(true)?;
    socket.set_nodelay(true)?;
    socket.bind(address)?;
    socket.listen(128)
}
