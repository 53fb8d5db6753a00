use std::sync::Arc;

use cerco_test_servers::{Web, trusting};
use fastrand::Rng;
use rustls::ClientConnection;

use super::*;
use crate::fuzz;

fn records(random: &mut Rng, message: &[u8]) -> Vec<u8> {
    let record = |it: &[u8]| [&[22, 3, 1], &(it.len() as u16).to_be_bytes()[..], it].concat();
    fuzz::pieces(random, message).into_iter().flat_map(record).collect()
}

/// Gives `read` ever more of the stream until it answers, as the proxy does.
fn in_pieces<T>(pieces: &[&[u8]], mut read: impl FnMut(&[u8]) -> Option<T>) -> Option<T> {
    let mut start = Vec::new();
    pieces.iter().find_map(|piece| {
        start.extend_from_slice(piece);
        read(&start)
    })
}

#[test]
fn fuzz_a_hello_reads_the_same_however_it_is_split() {
    let config = Arc::new(trusting(Web::start("127.0.0.1:0", &["a.test"]).root.as_bytes()));
    fuzz::rounds(300, |random| {
        let name = format!("{}Test", fuzz::text(random, &["a", "B.", "x-1.", "_"], 8));
        let protocols = [b"h2".to_vec(), b"other".to_vec()][..random.usize(..=2)].to_vec();
        let server = name.clone().try_into().unwrap();
        let client = ClientConnection::new_with_alpn(config.clone(), server, protocols.clone());
        let mut sent = Vec::new();
        client.unwrap().write_tls(&mut sent).unwrap();
        let mut message = sent.split_off(5);
        let damaged = random.u8(..3);
        if damaged == 1 {
            fuzz::damage(random, &mut message);
        }
        let mut stream = records(random, &message);
        if damaged == 2 {
            fuzz::damage(random, &mut stream);
        }
        let (whole, mut reader) = (HelloReader::default().read(&stream), HelloReader::default());
        assert_eq!(in_pieces(&fuzz::pieces(random, &stream), |start| reader.read(start)), whole);
        match damaged {
            0 => assert_eq!(whole, Some(Hello { name: Some(name.to_lowercase()), protocols })),
            // Whatever name is judged is one that the server will see.
            1 => {
                let name = whole.and_then(|hello| hello.name).unwrap_or_default();
                assert!(memmem::find(&message.to_ascii_lowercase(), name.as_bytes()).is_some());
            }
            _ => {}
        }
    });
}

#[test]
fn fuzz_no_first_line_names_a_site_unnoticed() {
    let words = [
        "GET",
        "get",
        "PRI * HTTP/2.0",
        " ",
        " ",
        "\t",
        "\r\n",
        "\n",
        "/",
        "*",
        ":",
        "http://a",
        "HTTP/1.1",
        "hTTp",
        "SSH-2.0",
        "\x16",
        "\0",
        "AAAAAAAAAAAAAAAAAAAA",
    ];
    fuzz::rounds(5000, |random| {
        let text = fuzz::text(random, &words, 8);
        let line = text.trim_ascii_start().split('\n').next().unwrap().to_lowercase();
        let names_a_site =
            line.contains("http/") || line.contains("://") || line.starts_with('\x16');
        let (pieces, mut first) = (fuzz::pieces(random, text.as_bytes()), FirstLine::default());
        let alarms = pieces.iter().filter(|piece| first.could_name_a_site(piece)).count();
        assert_eq!(alarms, usize::from(names_a_site), "{text:?}");

        // An ordinary request is served as HTTP, and the wait for a verdict is short.
        let blank = fuzz::pick(random, &["", "\r\n"]);
        let method = fuzz::pick(random, &["GET", "PROPFIND", "P"]);
        let requests =
            [(format!("{blank}{method} /{text}"), false), (format!("PRI * HTTP/2.0{text}"), true)];
        for (request, expected) in requests {
            let opening = in_pieces(&fuzz::pieces(random, request.as_bytes()), classify);
            assert!(
                matches!(opening, Some(Opening::Http { http2 }) if http2 == expected),
                "{request:?}"
            );
        }
        assert!(text.len() < MAX_METHOD || classify(text.as_bytes()).is_some(), "{text:?}");
    });
}
