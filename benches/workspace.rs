//! What a writable workspace costs: at the start, for each edit, and in a build. Start it with `benches/run workspace`.
//!
//! `FILES` is the size of the repository, `SOURCES` that of the C project, and `ROUNDS` and `BUILDS` say how often each
//! is measured. All is made in `TMPDIR`, so that decides which file system is measured.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::num::NonZero;
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::thread::{available_parallelism, sleep};
use std::time::{Duration, Instant};

const EGRESSD: &str = env!("CARGO_BIN_EXE_egressd");
const WRITABLE: &str = "--workspace . --writable";
/// How many rounds of starts and edits are made before the first that counts.
const WARM_UP: usize = 2;
const FILES_PER_FOLDER: usize = 20;
const FOLDERS_PER_PACKAGE: usize = 50;
const FUNCTIONS_PER_SOURCE: usize = 40;
const EDIT_TIMEOUT: Duration = Duration::from_secs(60);

/// For each line of its input, this script writes a file or waits for the host's edit, and then prints a line.
const EDIT_SCRIPT: &str = r#"echo ready
while read -r action text; do
    case $action in
        write) echo "$text" >from-sandbox ;;
        await) until read -r seen <from-host && [ "$seen" = "$text" ]; do sleep 0.001; done ;;
    esac
    echo done
done"#;

const MAKEFILE: &str = "build/program: $(patsubst src/%.c,build/%.o,$(wildcard src/*.c))
\tcc -o $@ $^
build/%.o: src/%.c | build
\tcc -O2 -g -MMD -c -o $@ $<
build:
\tmkdir build
";

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// One command that takes turns with others, and its time in each round, in milliseconds.
struct Row {
    name: &'static str,
    command: Command,
    until_output: Vec<f64>,
    until_exit: Vec<f64>,
}

/// A command whose output is read line by line. It is killed if it is dropped before its end.
struct Running {
    child: Child,
    output: BufReader<ChildStdout>,
}

fn main() -> Result<()> {
    let files = setting("FILES", 100_000)?;
    let sources = setting("SOURCES", 100)?;
    let rounds = setting("ROUNDS", 11)?;
    let builds = setting("BUILDS", 5)?;
    let folder = tempfile::tempdir()?;

    let repository = folder.path().join("repository");
    make_repository(&repository, files)?;
    println!("A clean repository of {files} files, {rounds} rounds:\n");
    compare_starts(&repository, rounds)?;
    measure_edits(&repository, rounds)?;

    let project = folder.path().join("project");
    make_c_project(&project, sources)?;
    println!("\nA build of {sources} C files, {builds} rounds:\n");
    compare_builds(&project, builds)
}

fn setting(variable: &str, default: usize) -> Result<usize> {
    let Ok(text) = std::env::var(variable) else { return Ok(default) };
    Ok(text.parse::<NonZero<usize>>().map_err(|error| format!("{variable}: {error}"))?.get())
}

/// Each command prints a line as its first act. That of a run shows when the sandbox's command has started.
fn compare_starts(repository: &Path, rounds: usize) -> Result<()> {
    let run = |state, flags| egressd_run(repository, state, &format!("{flags} -- echo started"));
    let mut rows = [
        Row::new("`git status`", git(repository, "status")),
        Row::new("No workspace", run("plain", "")),
        Row::new("Cold start", run("cold", WRITABLE)),
        Row::new("Warm start", run("warm", WRITABLE)),
    ];
    for round in 0..WARM_UP + rounds {
        remove_folder(&repository.with_file_name("cold").join("copies"))?;
        for row in &mut rows {
            flush_disk(repository)?;
            row.measure(round >= WARM_UP)?;
        }
    }

    let [status, plain, with_workspace @ ..] = &rows;
    // Each ratio is taken within one round.
    let added = |own: &[f64], bare: &[f64]| {
        let ratio = |round: usize| (own[round] - bare[round]) / status.until_exit[round];
        median(&(0..rounds).map(ratio).collect::<Vec<_>>())
    };
    println!("| Command | Median ms to start | Added, in `git status`es | Median ms in all | Added |");
    println!("|---|--:|--:|--:|--:|");
    println!("| {} | | | {:.1} | |", status.name, median(&status.until_exit));
    println!(
        "| {} | {:.1} | | {:.1} | |",
        plain.name,
        median(&plain.until_output),
        median(&plain.until_exit)
    );
    for Row { name, until_output, until_exit, .. } in with_workspace {
        println!(
            "| {name} | {:.1} | {:.2} | {:.1} | {:.2} |",
            median(until_output),
            added(until_output, &plain.until_output),
            median(until_exit),
            added(until_exit, &plain.until_exit)
        );
    }
    Ok(())
}

/// Each time includes one line's way through the run's input or output.
fn measure_edits(repository: &Path, rounds: usize) -> Result<()> {
    fs::write(repository.join("from-host"), "")?;
    fs::write(repository.join("from-sandbox"), "")?;
    let mut command = egressd_run(repository, "warm", &format!("{WRITABLE} -- sh -c"));
    let mut script = Running::start(command.arg(EDIT_SCRIPT).stdin(Stdio::piped()))?;
    let mut input = script.child.stdin.take().ok_or("no pipe")?;
    script.await_line()?;

    let mut inward = Vec::new();
    let mut outward = Vec::new();
    for round in 0..WARM_UP + rounds {
        // The pause varies, so that the edits do not fall in step with egressd's own rhythm.
        let pause = Duration::from_millis(300 + round as u64 * 37 % 100);
        let text = format!("{round}\n");

        write!(input, "await {text}")?;
        sleep(pause);
        let began = Instant::now();
        fs::write(repository.join("from-host"), &text)?;
        script.await_line()?;
        inward.push(millis_since(began));

        sleep(pause);
        let began = Instant::now();
        write!(input, "write {text}")?;
        await_text(&repository.join("from-sandbox"), &text)?;
        outward.push(millis_since(began));
        script.await_line()?;
    }
    drop(input);
    script.finish()?;

    println!("\n| An edit | Median ms until it is seen | Slowest |\n|---|--:|--:|");
    for (name, samples) in [("Host to sandbox", &inward[WARM_UP..]), ("Sandbox to host", &outward[WARM_UP..])]
    {
        println!("| {name} | {:.1} | {:.1} |", median(samples), samples.iter().copied().fold(0.0, f64::max));
    }
    Ok(())
}

/// A run is timed from its start to its exit, by which time all that it built is on the host.
fn compare_builds(project: &Path, rounds: usize) -> Result<()> {
    let cpus = available_parallelism()?;
    let make = format!("--silent --jobs {cpus} --directory {}", project.display());
    let limits = format!("--cpus {cpus} --memory 4GiB --pids 4096");
    let run = |flags| egressd_run(project, "builds", &format!("{flags} {limits} -- make {make}"));
    let mut rows = [
        Row::new("Outside", command(project, "make", &make)),
        Row::new("Inside, with `--mount :direct`", run("--mount .:direct")),
        Row::new("Inside, with `--workspace --writable`", run(WRITABLE)),
    ];
    for _ in 0..rounds {
        for row in &mut rows {
            remove_folder(&project.join("build"))?;
            flush_disk(project)?;
            row.measure(true)?;
            run_to_end(&mut Command::new(project.join("build/program")))?;
        }
    }

    println!("| `make --jobs {cpus}` | Median s | Over outside |\n|---|--:|--:|");
    for Row { name, until_exit, .. } in &rows {
        let ratios: Vec<_> =
            until_exit.iter().zip(&rows[0].until_exit).map(|(own, bare)| own / bare).collect();
        println!("| {name} | {:.2} | {:.3} |", median(until_exit) / 1000.0, median(&ratios));
    }
    Ok(())
}

fn make_repository(path: &Path, files: usize) -> Result<()> {
    for file in 0..files {
        let folder = file / FILES_PER_FOLDER;
        let folder = path.join(format!("package-{}/folder-{folder}", folder / FOLDERS_PER_PACKAGE));
        fs::create_dir_all(&folder)?;
        fs::write(folder.join(format!("file-{file}.txt")), format!("This is file {file}.\n").repeat(50))?;
    }
    commit_all(path)
}

fn make_c_project(path: &Path, sources: usize) -> Result<()> {
    fs::create_dir_all(path.join("src"))?;
    fs::write(path.join("Makefile"), MAKEFILE)?;
    fs::write(path.join(".gitignore"), "/build\n")?;
    fs::write(path.join("src/main.c"), "int main(void) { return 0; }\n")?;
    for source in 0..sources {
        let mut file = File::create(path.join(format!("src/part-{source}.c")))?;
        writeln!(file, "#include <stdio.h>\n#include <stdlib.h>\n#include <string.h>")?;
        for function in 0..FUNCTIONS_PER_SOURCE {
            writeln!(
                file,
                "long sum_{source}_{function}(char **words, int count) {{
                    long sum = {function};
                    for (int word = 0; word < count; word++)
                        for (size_t at = 0; at < strlen(words[word]); at++)
                            sum = sum % 7 ? sum * 31 + words[word][at] : sum + atol(words[word] + at);
                    return printf(\"%ld\", sum);
                }}"
            )?;
        }
    }
    commit_all(path)
}

fn commit_all(path: &Path) -> Result<()> {
    // Git reads a file again at each status for as long as it is as new as the index.
    sleep(Duration::from_secs(1));
    for words in ["init --quiet", "add --all", "commit --quiet --message first", "repack -adq"] {
        run_to_end(&mut git(path, words))?;
    }
    Ok(())
}

/// The user's config is left out, since it could turn on a file system monitor or the signing of commits.
fn git(repository: &Path, words: &str) -> Command {
    let settings = "-c user.name=bench -c user.email=bench@example.com -c gc.auto=0";
    let mut git = command(repository, "git", &format!("{settings} {words}"));
    git.env("GIT_CONFIG_GLOBAL", "/dev/null").env("GIT_CONFIG_NOSYSTEM", "1");
    git
}

/// The state folder, named by `state`, is beside the project.
fn egressd_run(project: &Path, state: &str, words: &str) -> Command {
    command(project, EGRESSD, &format!("run --state-dir ../{state} {words}"))
}

fn command(folder: &Path, program: &str, words: &str) -> Command {
    let mut command = Command::new(program);
    command.args(words.split_whitespace()).current_dir(folder).stdin(Stdio::null());
    command
}

fn run_to_end(command: &mut Command) -> Result<()> {
    Running::start(command)?.finish()
}

fn await_text(file: &Path, text: &str) -> Result<()> {
    let began = Instant::now();
    while fs::read_to_string(file)? != text {
        if began.elapsed() > EDIT_TIMEOUT {
            return Err(format!("the edit to {} never arrived", file.display()).into());
        }
        sleep(Duration::from_millis(1));
    }
    Ok(())
}

fn remove_folder(path: &Path) -> Result<()> {
    if path.exists() {
        fs::remove_dir_all(path)?;
    }
    Ok(())
}

/// Writes out what earlier commands left in the cache, so that the next one does not pay for it.
fn flush_disk(folder: &Path) -> Result<()> {
    Ok(rustix::fs::syncfs(File::open(folder)?)?)
}

fn millis_since(began: Instant) -> f64 {
    began.elapsed().as_secs_f64() * 1000.0
}

fn median(samples: &[f64]) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[sorted.len() / 2]
}

impl Row {
    fn new(name: &'static str, command: Command) -> Self {
        Self { name, command, until_output: Vec::new(), until_exit: Vec::new() }
    }

    fn measure(&mut self, is_counted: bool) -> Result<()> {
        let began = Instant::now();
        let mut running = Running::start(&mut self.command)?;
        running.output.fill_buf()?;
        let until_output = millis_since(began);
        running.finish()?;
        if is_counted {
            self.until_exit.push(millis_since(began));
            self.until_output.push(until_output);
        }
        Ok(())
    }
}

impl Running {
    fn start(command: &mut Command) -> Result<Self> {
        let mut child =
            command.stdout(Stdio::piped()).spawn().map_err(|error| format!("{command:?}: {error}"))?;
        let output = BufReader::new(child.stdout.take().ok_or("no pipe")?);
        Ok(Self { child, output })
    }

    fn await_line(&mut self) -> Result<()> {
        match self.output.read_line(&mut String::new())? {
            0 => Err("the command ended early".into()),
            _ => Ok(()),
        }
    }

    /// The output that is still unread must fit in the pipe.
    fn finish(mut self) -> Result<()> {
        match self.child.wait()? {
            status if status.success() => Ok(()),
            status => Err(format!("a command ended with {status}").into()),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}
