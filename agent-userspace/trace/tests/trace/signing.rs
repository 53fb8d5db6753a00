//! What the key signs for a recorder that isn't trusted.

use std::sync::mpsc::{self, Sender};

use cerco_trace::*;

use crate::script::*;

struct Logged(Key, Sender<String>);

impl Signer for Logged {
    fn public(&self) -> PublicKey {
        self.0.public()
    }

    fn sign(&self, message: &[u8]) -> Result<Vec<u8>> {
        self.1.send(String::from_utf8(message.into()).unwrap()).unwrap();
        self.0.sign(message)
    }
}

/// Records the run `id`, and returns what it had signed, in order.
fn messages(place: &Place, id: &str) -> Vec<String> {
    let (sender, log) = mpsc::channel();
    let store = Store::open(&place.location, Box::new(Logged(place.key(), sender))).unwrap();
    let start = RunStart { id: id.into(), ..RunStart::default() };
    let parts = local::parts(&place.location, summarizer());
    let mut script = Script::with(Recorder::start(store, start, parts).unwrap(), id.into());
    script.read_many(4100);
    script.finish();
    log.try_iter().collect()
}

#[test]
fn a_run_gets_its_own_documents_signed_and_no_others() {
    let place = Place::new();
    let (other, own) = (messages(&place, "other"), messages(&place, "own"));
    for table in ["run", "ledger", "anchor", "head", "checkpoint"] {
        assert!(own.iter().any(|it| it.starts_with(&format!("cerco {table} "))), "{table}");
    }
    prune(&place.location, &[place.open().run("other").unwrap()], "ana").unwrap();
    let pruning = place.query("SELECT body FROM ledger WHERE id = 5").remove(0);
    assert!(pruning.contains("pruned"));

    let key = place.key();
    let refused = |message: &str| {
        matches!(key.sign_for_run("own", message.as_bytes()), Err(Error::NotForRun(_)))
    };
    for message in &own {
        let (header, body) = message.split_once('\n').unwrap();
        let wrong = [
            format!("{header}\n{body} "),
            format!("{header}\n{{\"more\":1,{}", &body[1..]),
            format!("{header}\n"),
            format!("cerco digest 3\n{body}"),
            body.to_owned(),
        ];
        wrong.iter().for_each(|wrong| assert!(refused(wrong), "{wrong}"));
        let signature = key.sign_for_run("own", message.as_bytes()).unwrap();
        assert_eq!(signature, key.sign(message.as_bytes()).unwrap());

        // Those of the other run include an empty ledger, and one that ends before this run.
        other.iter().for_each(|other| assert!(refused(other), "{other}"));
        assert!(refused(&format!("cerco ledger 5\n{pruning}")));
        assert!(refused(&own[0]), "a second start");
    }
}

#[test]
fn a_run_keeps_its_number_and_its_place_in_the_ledger() {
    let place = Place::new();
    messages(&place, "other");
    let (own, key) = (messages(&place, "own"), place.key());
    let sign = |message: &str| key.sign_for_run("own", message.as_bytes()).is_ok();
    assert!(sign(&own[0]));
    for message in &own[1..] {
        let (header, body) = message.split_once('\n').unwrap();
        let moved = format!("{} 1\n{body}", header.rsplit_once(' ').unwrap().0);
        assert!(!sign(&moved), "{moved}");
        let resealed = message.replace("\"number\":3", "\"number\":1");
        assert!(resealed == *message || !sign(&resealed), "{resealed}");
        assert!(sign(message), "{message}");
    }
}

#[test]
fn a_recorder_of_another_run_than_it_was_given_stores_nothing() {
    let place = Place::new();
    let store = Store::open(&place.location, place.signer_for("given")).unwrap();
    let start = RunStart { id: "taken".into(), ..RunStart::default() };
    let started = Recorder::start(store, start, local::parts(&place.location, summarizer()));
    assert!(matches!(started, Err(Error::NotForRun(_))));
    assert!(place.verify().intact && place.open().runs().unwrap().is_empty());
}
