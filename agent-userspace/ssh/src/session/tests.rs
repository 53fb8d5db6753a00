use std::process::Command;

use ring::signature::{Ed25519KeyPair, KeyPair};

use super::*;
use crate::host_key::KnownKeys;
use crate::wire::strings;

#[path = "../../../policy/tests/suite/fuzzing.rs"]
mod fuzzing;

const KEY: &[u8] = b"login key";
const SIGNING_KEY: &[u8] = b"signing key";
const SESSION: &[u8] = &[7; 32];

#[derive(Default)]
struct Agent {
    signed: Vec<Vec<u8>>,
    events: Vec<Event>,
    is_full: bool,
}

impl Outside for Agent {
    fn ask(&mut self, _: usize, request: &[u8]) -> Option<Vec<u8>> {
        let keys = strings(&[b"other key", b"", SIGNING_KEY, b"", KEY, b""]);
        Some(match request[0] {
            LIST => [&[KEYS, 0, 0, 0, 3], &keys[..]].concat(),
            SIGN => {
                self.signed.push(Reader(&request[1..]).strings::<2>()?[1].into());
                vec![SIGNATURE]
            }
            EXTENSION => vec![SUCCESS],
            other => panic!("request {other} was passed on"),
        })
    }

    fn record(&mut self, event: Event) -> bool {
        self.events.push(event);
        !self.is_full
    }
}

fn pair(host: u8) -> Ed25519KeyPair {
    Ed25519KeyPair::from_seed_unchecked(&[host; 32]).unwrap()
}

fn host_key(host: u8) -> Vec<u8> {
    strings(&[b"ssh-ed25519", pair(host).public_key().as_ref()])
}

fn signature(host: u8) -> Vec<u8> {
    strings(&[b"ssh-ed25519", pair(host).sign(SESSION).as_ref()])
}

fn grant() -> Grant {
    let known = KnownKeys { keys: vec![host_key(1)], ..KnownKeys::default() };
    let (host, account) = ("forge.test".into(), Some("git".into()));
    let login = Login { host, account, known, keys: vec![KEY.into()], any_key_of: None };
    Grant { agents: vec!["".into()], logins: vec![login], signing_key: Some(SIGNING_KEY.into()) }
}

fn bind(shown: u8, signer: u8, is_forwarding: u8) -> Vec<u8> {
    let parts = strings(&[BIND, &host_key(shown), SESSION, &signature(signer)]);
    [&[EXTENSION], &parts[..], &[is_forwarding]].concat()
}

fn sign(key: &[u8], data: &[u8]) -> Vec<u8> {
    [&[SIGN], &strings(&[key, data])[..], &[0; 4]].concat()
}

fn login(key: &[u8], session: &[u8], account: &[u8], host: u8) -> Vec<u8> {
    let who = strings(&[account, b"ssh-connection", b"publickey-hostbound-v00@openssh.com"]);
    let with = strings(&[b"ssh-ed25519", key, &host_key(host)]);
    sign(key, &[strings(&[session]), vec![LOGIN_REQUEST], who, vec![1], with].concat())
}

fn file(key: &[u8], namespace: &[u8]) -> Vec<u8> {
    sign(key, &[b"SSHSIG", &strings(&[namespace, b"", b"sha512", &[0; 64]])[..]].concat())
}

fn after(requests: &[Vec<u8>], agent: Agent) -> Agent {
    let grant = grant();
    let mut session = Session::new(&grant, agent);
    requests.iter().for_each(|request| drop(session.answer(request)));
    session.outside
}

#[test]
fn a_bound_login_and_a_git_object_are_signed_once_they_are_recorded() {
    for (requests, text) in [
        (vec![bind(1, 1, 0), login(KEY, SESSION, b"git", 1)], "a login to forge.test as git"),
        (vec![file(SIGNING_KEY, b"git")], "the git object whose SHA-512 is 0000"),
    ] {
        let Agent { signed, events, .. } = after(&requests, Agent::default());
        assert!(signed.len() == 1 && events.len() == 1, "{events:?}");
        assert!(events[0].is_allowed && events[0].text.contains(text), "{events:?}");
        assert!(after(&requests, Agent { is_full: true, ..Agent::default() }).signed.is_empty());
    }
}

#[test]
fn all_else_is_refused_and_recorded() {
    let good = || login(KEY, SESSION, b"git", 1);
    for (requests, text) in [
        (vec![good()], "isn't bound"),
        (vec![bind(2, 2, 0), login(KEY, SESSION, b"git", 2)], "no --ssh names"),
        (vec![bind(1, 2, 0), good()], "no --ssh names"),
        (vec![bind(1, 1, 1), good()], "forwarded"),
        (vec![bind(2, 2, 1), bind(1, 1, 0), good()], "forwarded"),
        (vec![bind(1, 1, 0), bind(2, 2, 0), good()], "forwarded"),
        (vec![bind(1, 1, 0), login(KEY, &[8; 32], b"git", 1)], "another session"),
        (vec![bind(1, 1, 0), login(KEY, SESSION, b"git", 2)], "another session"),
        (vec![bind(1, 1, 0), login(KEY, SESSION, b"root", 1)], "another account"),
        (vec![bind(1, 1, 0), login(SIGNING_KEY, SESSION, b"git", 1)], "account or key"),
        (vec![bind(1, 1, 1), file(SIGNING_KEY, b"git")], "forwarded"),
        (vec![file(SIGNING_KEY, b"file")], "anything but git"),
        (vec![file(KEY, b"git")], "user.signingKey"),
        (vec![sign(KEY, b"anything")], "neither"),
        (vec![vec![19]], "remove"),
    ] {
        let Agent { signed, events, .. } = after(&requests, Agent::default());
        assert!(signed.is_empty() && events.iter().all(|it| !it.is_allowed), "{text}");
        assert!(events[0].text.contains(text), "{text}: {events:?}");
    }
}

#[test]
fn only_keys_that_could_be_used_are_listed() {
    let grant = grant();
    let mut session = Session::new(&grant, Agent::default());
    for (next, keys) in
        [(bind(1, 1, 0), &[KEY, SIGNING_KEY][..]), (bind(2, 2, 0), &[KEY]), (vec![LIST], &[])]
    {
        let answer = session.answer(&[LIST]);
        assert_eq!(Vec::from_iter(wire::listed(&answer).iter().map(|it| it[0])), keys);
        session.answer(&next);
    }
}

/// A certificate for host 1 from a new authority of each type, which tries each kind of signature.
fn certificate(kind: &str, options: &str) -> (KnownKeys, Vec<u8>) {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("host.pub"), wire::public_key_line(&host_key(1))).unwrap();
    let script = format!(
        "ssh-keygen -q -N '' -f authority {kind}; ssh-keygen -q -s authority -I id {options} host.pub"
    );
    let made = Command::new("sh").args(["-ec", &script]).current_dir(&folder).status();
    assert!(made.unwrap().success());
    let read = |name| std::fs::read_to_string(folder.path().join(name)).unwrap();
    let mut known = KnownKeys { principal: "forge.test".into(), ..KnownKeys::default() };
    assert!(known.add(&format!("@cert-authority *.test {}", read("authority.pub"))));
    (known, wire::public_key(&read("host-cert.pub")).unwrap())
}

#[test]
fn a_certificate_counts_while_it_is_valid_for_that_host() {
    for (kind, options, counts) in [
        ("-t ed25519", "-h -n other.test,forge.test", true),
        ("-t ecdsa -b 256", "-h", true),
        ("-t ecdsa -b 384", "-h", true),
        ("-t rsa -b 2048", "-h -t rsa-sha2-256", true),
        ("-t ed25519", "-h -n other.test", false),
        ("-t ed25519", "-n forge.test", false),
        ("-t ed25519", "-h -V 20200101:20200102", false),
    ] {
        let (known, shown) = certificate(kind, options);
        assert_eq!(known.has_signed(&shown, SESSION, &signature(1)), counts, "{kind} {options}");
        assert!(!known.has_signed(&shown, SESSION, &signature(2)));
        for revoked in [vec![host_key(1)], known.authorities.clone()] {
            let known = KnownKeys { revoked, ..known.clone() };
            assert!(!known.has_signed(&shown, SESSION, &signature(1)));
        }
    }
}

fn damage(random: &mut fastrand::Rng, bytes: &mut Vec<u8>) {
    let at = random.usize(..bytes.len());
    match random.u8(..4) {
        0 => bytes.truncate(at),
        1 => bytes.insert(at, random.u8(..)),
        _ => bytes[at] ^= random.u8(1..),
    }
}

#[test]
fn fuzz_no_damage_gets_a_signature_for_another_session_or_use() {
    let requests = [bind(1, 1, 0), login(KEY, SESSION, b"git", 1), file(SIGNING_KEY, b"git")];
    let starts = [
        [strings(&[SESSION]), vec![LOGIN_REQUEST], strings(&[b"git"])].concat(),
        [b"SSHSIG", &strings(&[b"git"])[..]].concat(),
    ];
    let (known, shown) = certificate("-t ed25519", "-h");
    let (proof, mut signatures) = (signature(1), 0);
    fuzzing::rounds(1500, |random| {
        let mut sent =
            Vec::from_iter((0..3).map(|_| fuzzing::pick(random, &requests.each_ref()).clone()));
        let damaged = random.usize(..3);
        damage(random, &mut sent[damaged]);
        let Agent { signed, events, .. } = after(&sent, Agent::default());
        assert_eq!(signed.len(), events.iter().filter(|it| it.is_allowed).count());
        assert!(signed.iter().all(|data| starts.iter().any(|start| data.starts_with(start))));
        signatures += signed.len();

        let mut forged = shown.clone();
        damage(random, &mut forged);
        assert!(
            !known.has_signed(&forged, SESSION, &proof)
                || forged.starts_with(&shown[..shown.len() - 88])
        );
    });
    assert!(signatures > 100);
}
