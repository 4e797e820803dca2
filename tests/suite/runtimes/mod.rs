//! What every runtime must do, tried on each of them.

mod confinement;
mod files;
mod guarded;
mod lifetime;
mod limits;
mod machine;
mod network;
mod workspace;

macro_rules! on_every_runtime {
    ($($topic:ident::$test:ident,)*) => {
        on_every_runtime!(bwrap, Bwrap, $($topic::$test)*);
        on_every_runtime!(unprivileged, Unprivileged, $($topic::$test)*);
        on_every_runtime!(docker, Docker, $($topic::$test)*);
        on_every_runtime!(podman, Podman, $($topic::$test)*);
        on_every_runtime!(gvisor, Gvisor, $($topic::$test)*);
    };
    ($name:ident, $runtime:ident, $($topic:ident::$test:ident)*) => {
        mod $name {
            $(#[test]
            fn $test() {
                super::$topic::$test(&crate::lab::Rig::new(crate::lab::Runtime::$runtime));
            })*
        }
    };
}

on_every_runtime! {
    confinement::the_command_is_unprivileged_on_a_read_only_system_with_nothing_of_the_caller,
    confinement::dangerous_calls_are_refused_and_the_first_process_is_out_of_reach,
    confinement::the_summary_explains_a_refused_user_namespace,
    files::inputs_go_in_and_only_regular_files_come_out,
    files::a_workspace_is_read_only_and_shows_no_secret_or_socket,
    files::a_writable_workspace_keeps_git_and_policy_safe_and_its_changes_are_logged,
    files::opening_a_sensitive_input_closes_the_way_out_or_the_flag_is_refused,
    files::a_mount_keeps_its_path_and_its_programs,
    guarded::edits_and_commits_are_live_in_both_directions,
    guarded::git_works_in_a_linked_worktree_a_submodule_and_a_subfolder,
    guarded::the_hosts_git_runs_nothing_of_the_sandboxs_during_the_run_or_after,
    guarded::a_hidden_file_stays_hidden_when_the_host_saves_it,
    guarded::a_killed_run_leaves_nothing_to_run_and_can_be_applied_and_undone,
    lifetime::streams_pass_whole_and_the_exit_code_is_the_commands,
    lifetime::nothing_outlives_the_launcher,
    lifetime::a_terminal_follows_keys_and_size,
    lifetime::ctrl_z_suspends_a_plain_command_and_fg_resumes_it,
    lifetime::a_program_that_stops_itself_suspends_the_run_until_fg,
    lifetime::a_run_without_a_terminal_stops_and_goes_on_with_its_launcher,
    limits::an_endless_loop_gets_its_share_of_cpu_until_time_is_up,
    limits::a_memory_hog_is_killed,
    limits::memory_that_processes_share_counts_once,
    limits::a_session_outlives_the_child_that_passes_its_memory_limit,
    limits::a_fork_bomb_is_killed,
    limits::a_disk_filler_is_killed,
    machine::programs_run_from_the_temporary_folders_and_from_the_users_own_bin,
    machine::the_time_zone_the_shell_and_the_colours_are_known,
    machine::a_repository_shows_none_of_its_credentials,
    network::the_gateway_is_the_only_network,
    network::a_client_that_ignores_the_proxy_meets_the_same_rules,
    network::dialling_past_the_gateway_fails_and_is_logged,
    network::a_server_inside_is_reached_by_every_name_for_this_machine,
    network::an_allowed_name_looks_public_and_its_address_leads_to_it,
    network::bodies_pass_whole_or_end_in_an_error,
    network::without_its_gateway_a_run_has_no_network,
    workspace::the_command_starts_where_it_was_started_if_that_is_in_the_workspace,
    workspace::every_name_of_the_workspace_has_the_same_protection,
    workspace::a_mount_within_the_workspace_opens_nothing_that_is_protected,
}

/// Prints the command if it succeeds.
const FAILS: &str = "fails() { if (\"$@\") >/dev/null 2>&1; then echo \"$* worked\"; fi; }";
