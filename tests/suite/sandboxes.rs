//! A sandbox inside a run works, and holds. The cases are the functions of `sandboxes.py`.

use cerco_tests::User;

use crate::system_calls::behave_in;

fn behave(users: &[User], cases: &[&str]) {
    users.iter().for_each(|&user| behave_in("sandboxes.py", user, cases));
}

#[test]
fn namespaces_and_mounts() {
    let cases = [
        "mounts_hold",
        "a_new_root_holds",
        "capabilities_count",
        "processes_have_their_own_numbers",
        "abstract_names_are_apart",
    ];
    behave(&User::BOTH, &cases);
}

#[test]
fn landlock() {
    behave(&User::BOTH, &["landlock_holds"]);
}

#[test]
fn hiding_from_other_processes() {
    behave(&[User::Normal], &["a_hidden_process_stays_hidden"]);
}
