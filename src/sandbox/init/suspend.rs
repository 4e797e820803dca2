//! Stops and continues the sandbox's processes, for Ctrl-Z and for the limit on CPU time.

use std::time::Duration;

use parking_lot::Mutex;
use rustix::process::Signal;

use super::signal_all;
use crate::os::Channel;
use crate::sandbox::protocol::Report;

/// Whether the launcher has been told to stop, and has not yet said that it goes on.
static IS_SUSPENDED: Mutex<bool> = Mutex::new(false);

/// Stops every process, because the launcher is about to stop.
pub fn stop_all(launcher: &Channel) {
    report(launcher, || signal_all(Signal::STOP));
}

/// Tells the launcher that the command has stopped. Its children are left to finish tidying the screen.
pub fn report_stop(launcher: &Channel) {
    report(launcher, || {});
}

pub fn resume() {
    let mut is_suspended = IS_SUSPENDED.lock();
    signal_all(Signal::CONT);
    *is_suspended = false;
}

/// Stops every process for a while, or for longer if the run is suspended meanwhile.
pub fn pause_for(rest: Duration) {
    signal_all(Signal::STOP);
    std::thread::sleep(rest);
    let is_suspended = IS_SUSPENDED.lock();
    if !*is_suspended {
        signal_all(Signal::CONT);
    }
}

fn report(launcher: &Channel, stop: impl FnOnce()) {
    let mut is_suspended = IS_SUSPENDED.lock();
    if !std::mem::replace(&mut *is_suspended, true) {
        stop();
        let _ = launcher.send(&Report::Suspended);
    }
}
