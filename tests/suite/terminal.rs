//! Runs on a real terminal, which tmux provides.

use std::process::Command;
use std::time::Duration;

use serde_json::json;

use crate::lab::{Ran, Rig, Runtime, eventually};

pub struct Tmux<'a>(&'a Rig);

impl<'a> Tmux<'a> {
    pub const TERM: &'static str = "xterm-256color";

    /// Afterwards the screen says how the command exited, and what a shell would have found typed.
    pub fn start(rig: &'a Rig, command: &Command) -> Self {
        let session = r#"before=$(stty -g); "$@"; code=$?; [ "$(stty -g)" = "$before" ] && state=restored
            stty -icanon min 0 time 3; echo "exit $code, terminal $state, typed [$(cat -v)]"; sleep 60"#;
        Self::start_with(rig, session, command)
    }

    /// Starts the command as a job of an interactive shell.
    pub fn start_in_shell(rig: &'a Rig, command: &Command) -> Self {
        let tmux = Self::start_with(rig, r#"PS1='outside> ' exec bash --norc -s "$@""#, command);
        tmux.await_text("outside>");
        tmux.type_line(r#""$@""#);
        tmux
    }

    fn start_with(rig: &'a Rig, session: &str, command: &Command) -> Self {
        let tmux = Self(rig);
        let mut start =
            tmux.command(&["new-session", "-d", "-x80", "-y24", "sh", "-c", session, "sh", "env"]);
        if let Some(folder) = command.get_current_dir() {
            start.arg("--chdir").arg(folder);
        }
        start.arg(format!("TERM={}", Self::TERM));
        start.args(
            command
                .get_envs()
                .map(|(name, value)| format!("{}={}", name.display(), value.unwrap().display())),
        );
        if rig.runtime == Runtime::Unprivileged {
            start.args([
                "setpriv",
                "--clear-groups",
                &format!("--reuid={0}", Rig::SOME_USER),
                &format!("--regid={0}", Rig::SOME_USER),
            ]);
        }
        Ran::of(start.arg(command.get_program()).args(command.get_args())).ok();
        tmux
    }

    pub fn type_line(&self, line: &str) {
        Ran::of(&mut self.command(&["send-keys", "-l", line])).ok();
        self.press("Enter");
    }

    pub fn press(&self, key: &str) {
        Ran::of(&mut self.command(&["send-keys", key])).ok();
    }

    /// Waits for a program's question, and gives it time to take each key.
    #[track_caller]
    pub fn answer(&self, question: &str, keys: &[&str]) {
        self.await_text(question);
        for key in keys {
            std::thread::sleep(Duration::from_secs(1));
            self.press(key);
        }
    }

    /// A coding agent takes text that comes all at once for a paste, and an Enter within it for a line break.
    pub fn submit(&self, line: &str) {
        Ran::of(&mut self.command(&["send-keys", "-l", line])).ok();
        self.answer(line.split(' ').next().unwrap(), &["Enter"]);
    }

    pub fn resize(&self, columns: u16, rows: u16) {
        Ran::of(&mut self.command(&["resize-window", &format!("-x{columns}"), &format!("-y{rows}")])).ok();
    }

    pub fn ask(&self, words: &[&str]) -> String {
        Ran::of(&mut self.command(words)).ok().out
    }

    #[track_caller]
    pub fn await_text(&self, text: &str) {
        let screen = || self.ask(&["capture-pane", "-pJ"]);
        let found =
            std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| eventually(|| screen().contains(text))));
        assert!(found.is_ok(), "no {text:?} in:\n{}", screen());
    }

    fn command(&self, words: &[&str]) -> Command {
        let mut command = self.0.program("tmux");
        command.args(["-f", "/dev/null", "-S", "tmux.sock"]).args(words);
        command
    }
}

impl Drop for Tmux<'_> {
    fn drop(&mut self) {
        let _ = self.command(&["kill-server"]).output();
    }
}

#[test]
fn an_editor_works_and_a_job_can_be_suspended() {
    let rig = Rig::new(Runtime::Bwrap);
    rig.write("work/notes", "first line\n");
    let tmux =
        Tmux::start(&rig, &rig.command("-i --workspace work --writable", "PS1='inside> ' exec bash --norc"));
    tmux.await_text("inside>");
    tmux.type_line("busybox vi notes");
    tmux.await_text("first line");
    tmux.press("C-z");
    tmux.await_text("Stopped");
    tmux.type_line("clear; fg");
    tmux.await_text("first line");
    ["o", "typed", "Escape"].iter().for_each(|key| tmux.press(key));
    tmux.await_text("- notes [Modified]");
    tmux.type_line(":wq");
    tmux.await_text("inside>");
    tmux.press("C-d");
    tmux.await_text("exit 0, terminal restored");
    assert_eq!(rig.read("work/notes"), "first line\ntyped\n");
    rig.event(json!({"event": "file", "change": "modified", "path": "/workspace/notes"}));
}

#[test]
fn a_command_cannot_type_into_the_callers_terminal() {
    let inject = format!(
        "perl -e 'for $end (STDIN, STDOUT, STDERR) {{ $key = q(x); ioctl $end, {}, $key }}'",
        libc::TIOCSTI
    );
    // The terminal answers these as if from the keyboard.
    let script = format!("{inject}; printf 'asked\\033[6n\\033[c\\n'");
    for flags in ["", "--interactive"] {
        let rig = Rig::new(Runtime::Bwrap);
        let tmux = Tmux::start(&rig, &rig.command(flags, &script));
        tmux.await_text("asked");
        tmux.await_text("exit 0, terminal restored, typed []");
    }
}

#[test]
fn a_session_survives_its_memory_hog_and_its_fork_bomb() {
    for runtime in [Runtime::Bwrap, Runtime::Unprivileged] {
        let rig = Rig::new(runtime);
        let tmux =
            Tmux::start(&rig, &rig.command("-i --memory 64MiB --pids 20", "PS1='inside> ' exec sh -i"));
        tmux.await_text("inside>");
        tmux.type_line("perl -e 'push @all, q(x) x 2**20 for 1..500; sleep 20'; echo hog $?");
        tmux.await_text("hog 137");
        tmux.type_line("head -c 100000000 /dev/zero >/tmp/hog; echo filler $?");
        tmux.await_text("filler 1");
        tmux.type_line(
            "perl -e 'for (1..200) { $pid = fork // exit 9; $pid or sleep 9, exit }'; echo bomb $?",
        );
        tmux.await_text("bomb 9");
        tmux.type_line("exit 0");
        tmux.await_text("exit 0, terminal restored");
    }
}

#[test]
fn piped_input_ends_even_without_a_newline() {
    let rig = Rig::new(Runtime::Bwrap);
    let input = std::fs::File::open(rig.write("input", "abc")).unwrap();
    assert_eq!(Ran::of(rig.command("-i", "wc -c").stdin(input)).ok().out, "abc3\r\n");
}

#[test]
fn closing_the_terminal_ends_the_run() {
    let rig = Rig::new(Runtime::Bwrap);
    let tmux = Tmux::start(&rig, &rig.command("-i", "echo up; sleep 60"));
    tmux.await_text("up");
    drop(tmux);
    assert_eq!(rig.event(json!({"event": "run_end"}))["exit_code"], 128 + libc::SIGHUP);
    rig.await_no_leftovers();
}

#[test]
fn the_clipboard_is_written_only_if_the_user_asks() {
    let script = r"echo ready; read -r _; printf '\033]5'; sleep 0.1; printf '2;c;aGk=\a'";
    for (flags, expected) in
        [("", ""), ("-i", ""), ("--unfiltered-terminal", "hi\n"), ("-i --unfiltered-terminal", "hi\n")]
    {
        let rig = Rig::new(Runtime::Bwrap);
        let tmux = Tmux::start(&rig, &rig.command(flags, script));
        tmux.await_text("ready");
        tmux.ask(&["set-option", "-g", "set-clipboard", "on"]);
        tmux.press("Enter");
        tmux.await_text("exit 0");
        assert_eq!(tmux.ask(&["list-buffers", "-F", "#{buffer_sample}"]), expected, "{flags}");
        assert_eq!(
            tmux.ask(&["capture-pane", "-pJ"]).contains("kept from your clipboard"),
            expected.is_empty()
        );
    }
}

#[test]
fn a_command_that_stops_itself_goes_on_if_no_shell_could_continue_it() {
    let ran = Rig::new(Runtime::Bwrap).run("-i", "kill -STOP $$; printf continued");
    assert_eq!(ran.ok().out, "continued");
}

#[test]
fn egressds_own_words_wait_until_the_command_has_left_the_screen() {
    let rig = Rig::new(Runtime::Bwrap);
    rig.write("allow.toml", rig.allow("a.test", ""));
    let script = "curl -s --cacert /inputs/origin-ca.pem --capath /tmp https://a.test:PORT/ || :
        curl -so /dev/null http://b.test/; read -r _; echo drawn; read -r _";
    let tmux = Tmux::start(&rig, &rig.command("-i --input origin-ca.pem", script));
    rig.event(json!({"reason": "certificate_rejected"}));
    rig.event(json!({"reason": "host_not_allowed"}));
    tmux.press("Enter");
    tmux.await_text("drawn");
    assert_eq!(tmux.ask(&["capture-pane", "-pJ"]).trim(), "drawn");
    tmux.press("Enter");
    tmux.await_text("exit 0");
    let screen = tmux.ask(&["capture-pane", "-pJ"]);
    assert!(screen.contains("WARN") && screen.contains("host_not_allowed"), "{screen}");
}

#[test]
fn a_suspended_run_can_be_ended_from_the_shell() {
    let rig = Rig::new(Runtime::Bwrap);
    let tmux = Tmux::start_in_shell(&rig, &rig.command("-i", "echo ready; sleep 60"));
    tmux.await_text("ready");
    tmux.press("C-z");
    tmux.await_text("Stopped");
    tmux.type_line("kill %1");
    assert_eq!(rig.event(json!({"event": "run_end"}))["exit_code"], 128 + libc::SIGTERM);
    rig.await_no_leftovers();
}
