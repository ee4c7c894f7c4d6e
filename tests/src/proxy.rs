use std::fs;
use std::net::SocketAddr;
use std::path::Path;
use std::process::{Child, Command};
use std::time::Duration;

use tempfile::TempDir;
use tokio::net::{TcpListener, TcpStream};

/// A throwaway proxy on a free loopback port. Dropping it ends its process.
#[derive(Debug)]
pub struct Proxy {
    /// Where it listens.
    pub address: SocketAddr,
    process: Child,
    _folder: TempDir,
}

impl Proxy {
    /// Runs `program` in a folder of its own, with `args` and then the name of a file that holds `config`.
    pub async fn start(
        program: &Path,
        args: &[&str],
        config: impl Fn(SocketAddr) -> String,
    ) -> Self {
        let address = TcpListener::bind("127.0.0.1:0").await.unwrap().local_addr().unwrap();
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("proxy.conf"), config(address)).unwrap();
        let process =
            Command::new(program).current_dir(&folder).args(args).arg("proxy.conf").spawn();
        let process = process.unwrap_or_else(|error| panic!("{program:?} cannot be run: {error}"));
        let mut proxy = Self { address, process, _folder: folder };
        while TcpStream::connect(address).await.is_err() {
            assert!(proxy.process.try_wait().unwrap().is_none(), "{program:?} has exited");
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        proxy
    }

    /// Runs nginx, with `http` as the contents of its `http` block.
    pub async fn nginx(program: &Path, http: impl Fn(SocketAddr) -> String) -> Self {
        let temp_paths = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|module| format!("{module}_temp_path {module};"))
            .concat();
        let config = |address| {
            format!(
                "daemon off; master_process off; pid nginx.pid; error_log stderr crit; events {{}}
                 http {{ access_log off; {temp_paths} {} }}",
                http(address)
            )
        };
        Self::start(program, &["-p", ".", "-e", "stderr", "-c"], config).await
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
