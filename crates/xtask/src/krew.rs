//! The krew manifest, and a trial of the archive by krew's rules.

use std::fs;
use std::path::{Component, Path};
use std::process::Command;

use anyhow::{Context, ensure};
use berth_testbed::{Binary, Release, Scratch};
use flate2::read::GzDecoder;
use serde_json::{Value, json};
use tar::EntryType;

use crate::archive::sha256;
use crate::dist::output;
use crate::image::architecture;

const VERSION: &str = env!("CARGO_PKG_VERSION");
const POD: &str = "{apiVersion: v1, kind: Pod, metadata: {name: trial}, spec: {containers: [{name: a, image: a}]}}";

/// `stem` is the one folder in `archive`.
pub(crate) fn manifest(url: &str, archive: &[u8], stem: &str) -> Value {
    json!({
        "apiVersion": "krew.googlecontainertools.github.com/v1alpha2",
        "kind": "Plugin",
        "metadata": {"name": "berth"},
        "spec": {
            "version": format!("v{VERSION}"),
            "shortDescription": "Show where pods land after admission, and why",
            "platforms": [{
                "selector": {"matchLabels": {"os": "linux", "arch": architecture()}},
                "uri": url,
                "sha256": sha256(archive),
                "files": [{"from": format!("{stem}/berth"), "to": "."}, {"from": format!("{stem}/LICENSE"), "to": "."}],
                "bin": "berth",
            }],
        },
    })
}

/// Has kubectl run the plugin outside the checkout: as the archive has it, and then as krew would install it.
pub(crate) fn try_out(manifest: &Value, archive: &[u8]) -> anyhow::Result<()> {
    let (unpacked, store, bin) = (Scratch::new(), Scratch::new(), Scratch::new());
    unpack(archive, unpacked.path())?;
    let top = fs::read_dir(unpacked.path())?.next().context("the archive is empty")??.path();
    run_plugin(&top)?;

    let platform = &manifest["spec"]["platforms"][0];
    let text = |field: &Value| field.as_str().unwrap_or_default().to_owned();
    for entry in platform["files"].as_array().into_iter().flatten() {
        let from = unpacked.path().join(text(&entry["from"]));
        let to = store.path().join(text(&entry["to"])).join(from.file_name().unwrap_or_default());
        fs::rename(&from, to).with_context(|| format!("the archive has no {}", entry["from"]))?;
    }
    std::os::unix::fs::symlink(store.path().join(text(&platform["bin"])), bin.path().join("kubectl-berth"))?;
    run_plugin(bin.path())
}

/// krew takes only files and folders, and none that leaves the archive.
fn unpack(archive: &[u8], folder: &Path) -> anyhow::Result<()> {
    for entry in tar::Archive::new(GzDecoder::new(archive)).entries()? {
        let mut entry = entry?;
        let (path, kind) = (entry.path()?.into_owned(), entry.header().entry_type());
        ensure!(matches!(kind, EntryType::Regular | EntryType::Directory), "{} is a {kind:?}", path.display());
        ensure!(path.components().all(|part| matches!(part, Component::Normal(_))), "{} is outside", path.display());
        entry.unpack_in(folder)?;
    }
    Ok(())
}

fn run_plugin(folder: &Path) -> anyhow::Result<()> {
    let home = Scratch::new();
    home.write("pod.yaml", POD);
    let mut kubectl = Command::new(Binary::Kubectl.fetch(Release::selected()?)?);
    kubectl.env_clear().env("PATH", format!("{}:/usr/bin:/bin", folder.display())).env("HOME", home.path());
    let plan = output(kubectl.current_dir(home.path()).args(["berth", "plan", "-f", "pod.yaml", "-o", "json"]))?;
    let plan: Value = serde_json::from_slice(&plan)?;
    ensure!(plan["workloads"][0]["name"] == "trial", "kubectl berth plan printed {plan}");
    Ok(())
}

#[cfg(test)]
mod tests {
    use flate2::Compression;
    use flate2::write::GzEncoder;

    use super::*;

    #[test]
    fn an_archive_with_a_link_is_refused() {
        let mut tar = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
        let mut header = tar::Header::new_gnu();
        header.set_entry_type(EntryType::Symlink);
        header.set_size(0);
        tar.append_link(&mut header, "top/kubectl-berth", "berth").unwrap();
        let error = unpack(&tar.into_inner().unwrap().finish().unwrap(), Scratch::new().path()).unwrap_err();
        assert_eq!(error.to_string(), "top/kubectl-berth is a Symlink");
    }
}
