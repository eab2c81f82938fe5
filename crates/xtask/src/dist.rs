//! `cargo xtask dist`

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, ensure};
use berth_testbed::{Binary, Release};
use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::{Value, json};

use crate::archive::{Archive, EXECUTABLE, PLAIN, sha256};
use crate::image::{Image, architecture};
use crate::{cargo, krew};

const VERSION: &str = env!("CARGO_PKG_VERSION");
/// A script, because krew refuses an archive that holds a link.
const PLUGIN: &str = "#!/bin/sh\nexec \"$(dirname \"$(readlink -f \"$0\")\")/berth\" \"$@\"\n";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Where to put the files [default: target/dist]
    #[arg(long, value_name = "DIR")]
    out_dir: Option<PathBuf>,
    /// Where the archive will be published, for the krew manifest [default: file:// and the folder]
    #[arg(long, value_name = "URL")]
    base_url: Option<String>,
    /// Package this binary [default: a fresh release build]
    #[arg(long, value_name = "FILE")]
    berth: Option<PathBuf>,
}

pub(crate) fn run(args: &Args) -> anyhow::Result<()> {
    ensure!(cfg!(target_os = "linux"), "the image holds this machine's build, so dist runs only on Linux");
    let folder = std::path::absolute(args.out_dir.clone().unwrap_or_else(|| cargo::root().join("target/dist")))?;
    fs::create_dir_all(&folder).with_context(|| format!("cannot make {}", folder.display()))?;
    let folder = folder.canonicalize()?;
    let helm = Binary::Helm.fetch(Release::selected()?)?;
    let berth = args.berth.clone().map_or_else(cargo::build_release, Ok)?;

    let stem = format!("berth-{VERSION}-linux-{}", architecture());
    let (archive_name, image_name) = (format!("{stem}.tar.gz"), format!("{stem}.image.tar"));
    let archive = archive(&berth, &stem)?;
    fs::write(folder.join(&archive_name), &archive)?;

    let base_url = args.base_url.clone().unwrap_or_else(|| format!("file://{}", folder.display()));
    let url = format!("{}/{archive_name}", base_url.trim_end_matches('/'));
    let manifest = krew::manifest(&url, &archive, &stem);
    krew::try_out(&manifest, &archive).context("the archive does not work as a krew plugin")?;
    fs::write(folder.join("berth.yaml"), serde_saphyr::to_string(&manifest)?)?;

    write_image(&berth, &format!("localhost/berth:{VERSION}"), &folder.join(&image_name))?;
    output(
        Command::new(helm).arg("package").arg(cargo::root().join("charts/berth")).arg("--destination").arg(&folder),
    )?;

    let names = [archive_name, image_name, format!("berth-{VERSION}.tgz"), "berth.yaml".into()];
    let sums = names.iter().map(|name| Ok(format!("{}  {name}\n", sha256(&fs::read(folder.join(name))?))));
    fs::write(folder.join("SHA256SUMS"), sums.collect::<anyhow::Result<String>>()?)?;
    for name in names.iter().map(String::as_str).chain(["SHA256SUMS"]) {
        println!("{}", folder.join(name).display());
    }
    Ok(())
}

/// Writes the image of this `berth` binary.
pub(crate) fn write_image(berth: &Path, name: &str, file: &Path) -> anyhow::Result<()> {
    let build: Value = serde_json::from_slice(&output(Command::new(berth).args(["version", "--output=json"]))?)?;
    let labels = json!({
        "org.opencontainers.image.title": "berth",
        "org.opencontainers.image.version": build["version"],
        "org.opencontainers.image.revision": build["commit"],
    });
    Image { name, program: berth, entrypoint: &["/berth"], labels }.write(file)
}

fn archive(berth: &Path, stem: &str) -> anyhow::Result<Vec<u8>> {
    let top = Path::new(stem);
    let mut archive = Archive::new(GzEncoder::new(Vec::new(), Compression::default()));
    archive.file(top.join("berth"), EXECUTABLE, &fs::read(berth)?)?;
    archive.file(top.join("kubectl-berth"), EXECUTABLE, PLUGIN.as_bytes())?;
    for (shell, name) in [("bash", "berth.bash"), ("zsh", "_berth"), ("fish", "berth.fish")] {
        let script = output(Command::new(berth).args(["completion", shell]))?;
        archive.file(top.join("completions").join(name), PLAIN, &script)?;
    }
    for name in ["LICENSE", "README.md"] {
        archive.file(top.join(name), PLAIN, &fs::read(cargo::root().join(name))?)?;
    }
    Ok(archive.finish()?.finish()?)
}

pub(crate) fn output(command: &mut Command) -> anyhow::Result<Vec<u8>> {
    let program = command.get_program().display().to_string();
    let output = command.output().with_context(|| format!("cannot run {program}"))?;
    ensure!(output.status.success(), "{program} failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(output.stdout)
}
