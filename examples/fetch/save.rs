//! Saves one URL.

use std::cell::Cell;
use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use indicatif::ProgressBar;
use reqwest::{Method, Request, StatusCode};
use stormbreak::Protected;
use stormbreak::http::{DownloadError, Http};
use tokio::io::AsyncWriteExt;

use crate::list::Line;

pub struct Saver {
    pub client: Protected<reqwest::Client, Http>,
    pub directory: PathBuf,
    pub bytes: ProgressBar,
    /// How many more downloads may start again from their first byte.
    pub restarts_left: Cell<usize>,
}

impl Saver {
    /// A file that has changed on the way, or whose server cannot resume it, is started again once.
    pub async fn save(&self, line: &Line) -> Result<()> {
        let Err(error) = self.download(line).await else { return Ok(()) };
        let cut = error.chain().find_map(|cause| cause.downcast_ref::<DownloadError>());
        if !cut.is_some_and(DownloadError::is_worth_restarting) || self.restarts_left.get() == 0 {
            return Err(error);
        }
        self.restarts_left.update(|left| left - 1);
        self.download(line).await
    }

    async fn download(&self, line: &Line) -> Result<()> {
        let mut response = self.client.download(Request::new(Method::GET, line.url()?)).await?;
        let status = response.status();
        let is_whole_file = status.is_success() && status != StatusCode::PARTIAL_CONTENT;
        ensure!(is_whole_file, "the server answered {status}");

        // The file gets its name only once it is whole and on the disk. Until then, an error deletes it.
        let path = self.directory.join(line.number.to_string());
        let cannot_write = || format!("cannot write {path:?}");
        let mut partial = tempfile::Builder::new();
        partial.prefix(".partial-").permissions(Permissions::from_mode(0o666));
        let (file, partial) =
            partial.tempfile_in(&self.directory).with_context(cannot_write)?.into_parts();
        let mut file = tokio::fs::File::from_std(file);
        while let Some(chunk) = response.chunk().await? {
            file.write_all(&chunk).await.with_context(cannot_write)?;
            self.bytes.inc(chunk.len() as u64);
        }
        // `sync_all` does not report the last write's error.
        file.flush().await.with_context(cannot_write)?;
        file.sync_all().await.with_context(cannot_write)?;
        partial.persist(&path).with_context(cannot_write)
    }
}
