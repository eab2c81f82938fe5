//! `check` on the command line.

use berth_testbed::*;

use crate::{HEAD, SELECTORS, berth, by_path};

#[tokio::test]
async fn the_exit_code_tells_fine_from_findings_from_bad_usage() {
    let files = Scratch::new();
    files.write("top.yaml", by_path("PodNodeSelector"));
    files.write("own.yaml", SELECTORS);
    files.write("broken.yaml", "a: [\n");
    for (arguments, code, words) in [
        ("top.yaml", 0, "would start, if each plugin with an entry is enabled: 0 errors, 0 warnings.\n"),
        ("top.yaml --enable-admission-plugins PodNodeSelector", 0, "would start: 0 errors, 0 warnings.\n"),
        ("top.yaml --enable-admission-plugins NodeRestriction", 1, "top.yaml:4:3: warning: PodNodeSelector is not en"),
        ("top.yaml --enable-admission-plugins= --fail-on error", 0, "would start: 0 errors, 1 warning.\n"),
        ("top.yaml -o yaml", 0, "kind: AdmissionCheck\nstarts: true\nfindings: []\n"),
        ("broken.yaml --fail-on error", 1, "would not start"),
        ("absent.yaml", 2, "error: absent.yaml: No such file"),
        ("top.yaml --enable-admission-plugins podnodeselector", 2, "did you mean \"PodNodeSelector\"?"),
        ("top.yaml --enable-admission-plugins Priority --disable-admission-plugins Priority", 2, "both enabled and"),
        ("top.yaml --mount here:there", 2, "an absolute path"),
    ] {
        let output = berth(files.path(), &format!("check {arguments}")).run().await;
        assert!(output.code == Some(code) && output.to_string().contains(words), "{arguments}: {output}");
    }
}

#[tokio::test]
async fn a_file_that_is_not_mounted_is_an_error() {
    let files = Scratch::new();
    files.write("controls/own.yaml", SELECTORS);
    files.write("elsewhere/own.yaml", SELECTORS);
    for (path, mounts, code, words) in [
        ("../elsewhere/own.yaml", "", 0, "note: ../elsewhere/own.yaml is outside the top file's folder"),
        ("../elsewhere/own.yaml", " --mount controls:/k/c", 1, "top.yaml:5:3: error: no mount holds ../elsewhere"),
        ("../elsewhere/own.yaml", " --mount controls:/k/c --mount elsewhere:/k/elsewhere", 0, "0 errors"),
        ("own.yaml", " --mount elsewhere:/k", 1, "top.yaml: error: no mount holds this file"),
        ("/in-container/own.yaml", "", 1, "a file of that name is beside the top file"),
        ("/in-container/own.yaml", " --mount controls:/in-container", 0, "0 errors"),
    ] {
        files.write("controls/top.yaml", by_path("PodNodeSelector").replace("own.yaml", path));
        let output = berth(files.path(), &format!("check controls/top.yaml{mounts}")).run().await;
        assert!(output.code == Some(code) && output.stdout.contains(words), "{path}{mounts}: {output}");
    }
}

#[tokio::test]
async fn a_files_text_cannot_reach_the_terminal_as_controls() {
    let text = format!("{HEAD}- name: PodSecurity\n  path: \"\\e[2J\\nforged\"\n");
    let files = Scratch::new();
    let output = berth(files.path(), "check -").stdin(text).run().await;
    assert!(output.stdout.starts_with("<stdin>:5:3: error: cannot read ./\\u{1b}[2J\\nforged"), "{output}");
    assert_eq!(output.stdout.lines().count(), 2);
}

#[tokio::test]
async fn a_piped_file_finds_absolute_paths_through_the_mounts() {
    let files = Scratch::new();
    files.write("own.yaml", SELECTORS);
    let text = by_path("PodNodeSelector").replace("own.yaml", "/k/own.yaml");
    berth(files.path(), "check - --mount .:/k").stdin(text).run().await.success();
}

#[tokio::test]
async fn a_flag_names_the_release() {
    let files = Scratch::new();
    files.write("top.yaml", by_path("ValidatingAdmissionWebhook"));
    let header = "apiVersion: apiserver.config.k8s.io/v1\nkind: WebhookAdmissionConfiguration";
    files.write("own.yaml", format!("{header}\nstaticManifestsDir: /manifests\n"));
    let validator = "--enable-admission-plugins NodeDeclaredFeatureValidator";
    for (arguments, code, words) in [
        (String::new(), 1, "1.36 and later need none, so for those pass --kubernetes-version"),
        ("--kubernetes-version 1.36".into(), 0, "needs the feature gate ManifestBasedAdmissionControlConfig"),
        ("--kubernetes-version v1.37.1+k3s1".into(), 0, "kube-apiserver 1.37 would start"),
        (validator.into(), 2, "1.34 has no plugin NodeDeclaredFeatureValidator, which came in 1.35; --kub"),
        (format!("{validator} --kubernetes-version 1.37"), 0, "would start: 0 errors, 0 warnings"),
        ("--disable-admission-plugins JobValidation --kubernetes-version 1.37".into(), 2, "1.37 has no plugin"),
        ("--kubernetes-version 1.99".into(), 2, "expected a release from 1.30 to 1.37"),
    ] {
        let output = berth(files.path(), format!("check top.yaml {arguments}").trim()).run().await;
        assert!(output.code == Some(code) && output.to_string().contains(words), "{arguments}: {output}");
    }
}
