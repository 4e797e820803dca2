//! How long `egressd run -- true` takes, beside the bare runtime. Start it with `benches/run launch`.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::time::Instant;

const EGRESSD: &str = env!("CARGO_BIN_EXE_egressd");
const IMAGE: &str = "egressd-bench";
const BARE_BWRAP: &str = "--unshare-all --die-with-parent --new-session --ro-bind /usr /usr --ro-bind /etc /etc \
    --symlink usr/bin /bin --symlink usr/lib /lib --symlink usr/lib64 /lib64 --proc /proc --dev /dev --tmpfs /tmp true";
const WARM_UP: usize = 3;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

fn main() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let command = |program: &str, words: &str| {
        let mut command = Command::new(program);
        command
            .args(words.split_whitespace())
            .current_dir(&folder)
            .stdin(Stdio::null())
            .stdout(Stdio::null());
        command
    };
    let ports = "--listen 127.0.0.1:0 --dns-listen 127.0.0.1:0 --admin-listen 127.0.0.1:0";
    let _serve = Serve::start(command(EGRESSD, &format!("serve --state-dir served {ports}")))?;
    let runs = |flags: &str| {
        let run = |state: &str| command(EGRESSD, &format!("run --state-dir {state} {flags} -- true"));
        [("egressd run", run("alone")), ("egressd run, attached", run("served"))]
    };

    println!("| Command | Median ms | Over the bare runtime | Middle 80% of rounds |\n|---|--:|--:|--:|");
    compare(("bwrap", command("bwrap", BARE_BWRAP)), runs(""), 200)?;

    let import = format!("mkdir bin && cp /bin/busybox bin/true && tar -c bin | docker import - {IMAGE}");
    time(command("sh", "-c").arg(import))?;
    let bare = command("docker", &format!("run --rm --network none {IMAGE} true"));
    let compared = compare(("docker run", bare), runs(&format!("--image {IMAGE}")), 40);
    time(&mut command("docker", &format!("rmi {IMAGE}"))).and(compared)
}

/// They take turns, and each ratio is taken within one round.
fn compare(bare: (&str, Command), ours: [(&str, Command); 2], rounds: usize) -> Result<()> {
    let mut rows: Vec<_> =
        [bare].into_iter().chain(ours).map(|(name, command)| (name, command, Vec::new())).collect();
    for round in 0..WARM_UP + rounds {
        for (_, command, samples) in &mut rows {
            let millis = time(command)?;
            samples.extend((round >= WARM_UP).then_some(millis));
        }
    }
    for (name, _, samples) in &rows {
        let ratios = sorted(samples.iter().zip(&rows[0].2).map(|(own, bare)| own / bare));
        let (millis, [low, ratio, high]) =
            (sorted(samples.iter().copied())[rounds / 2], [1, 5, 9].map(|tenth| ratios[rounds * tenth / 10]));
        println!("| {name} | {millis:.1} | {ratio:.2} | {low:.2} to {high:.2} |");
    }
    Ok(())
}

fn time(command: &mut Command) -> Result<f64> {
    let began = Instant::now();
    match command.status()? {
        status if status.success() => Ok(began.elapsed().as_secs_f64() * 1000.0),
        status => Err(format!("{command:?} ended with {status}").into()),
    }
}

fn sorted(values: impl Iterator<Item = f64>) -> Vec<f64> {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    values
}

struct Serve(Child);

impl Serve {
    fn start(mut command: Command) -> Result<Self> {
        let mut serve = Self(command.stderr(Stdio::piped()).spawn()?);
        let mut lines =
            BufReader::new(serve.0.stderr.as_mut().ok_or("no pipe")?).lines().map_while(|line| line.ok());
        lines.find(|line| line.contains("is ready")).ok_or("the gateway did not start")?;
        Ok(serve)
    }
}

impl Drop for Serve {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}
