//! What reading a model's traffic adds to the first token and to each chunk, and the memory it takes.
//!
//! The server sends a chunk only once the last has had time to arrive, with the clock's time in it.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use cerco_tests::{Actor, Finish, Scene, User};
use rustix::time::ClockId::Monotonic;
use serde_json::{Value, json};

use crate::median::median;
use crate::work::now;

const TURNS: usize = 41;
const CHUNKS: usize = 20;
const TOOL_RULE: &str =
    r#"forbid (principal, action == Action::"tool", resource) when { resource.name == "merge" };"#;

fn chunk(data: &Value) -> String {
    let event = format!("event: {}\ndata: {data}\n\n", data["type"].as_str().unwrap());
    format!("{:x}\r\n{event}\r\n", event.len())
}

fn answer(stream: TcpStream) -> std::io::Result<()> {
    stream.set_nodelay(true)?;
    let mut stream = BufReader::new(stream);
    loop {
        let head = (&mut stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
        let length =
            head.filter_map(|line| line.strip_prefix("content-length: ")?.parse().ok()).last();
        let length = length.ok_or(std::io::ErrorKind::UnexpectedEof)?;
        std::io::copy(&mut (&mut stream).take(length), &mut std::io::sink())?;
        let mut text = String::from("HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n");
        let usage = json!({"input_tokens": 100, "output_tokens": CHUNKS});
        text += &chunk(
            &json!({"type": "message_start", "message": {"id": "m", "model": "claude-haiku-4-5", "usage": usage}}),
        );
        text += &chunk(
            &json!({"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}}),
        );
        for _ in 0..CHUNKS {
            text += &chunk(
                &json!({"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": format!("@{}@", now(Monotonic))}}),
            );
            stream.get_mut().write_all(std::mem::take(&mut text).as_bytes())?;
            std::thread::sleep(Duration::from_millis(1));
        }
        text += &chunk(&json!({"type": "content_block_stop", "index": 0}));
        text += &chunk(
            &json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": usage}),
        );
        text += &chunk(&json!({"type": "message_stop"}));
        stream.get_mut().write_all((text + "0\r\n\r\n").as_bytes())?;
    }
}

/// Prints the median nanoseconds to the first token, and for a chunk to arrive, in a conversation of `bytes`.
pub(crate) fn talk(address: &str, bytes: usize) {
    let (code, mut stream) = (
        "let x = \"a line of code\";\n".repeat(80),
        BufReader::new(TcpStream::connect(address).unwrap()),
    );
    stream.get_ref().set_nodelay(true).unwrap();
    let exchange = json!([{"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "Read", "input": {}}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "content": code}]}]);
    let messages = Vec::from_iter(
        exchange.as_array().unwrap().iter().cycle().take(bytes / exchange.to_string().len() * 2),
    );
    let body = json!({"model": "claude-haiku-4-5", "messages": messages, "tools": [{"name": "Read"}], "stream": true}).to_string();
    let request = format!(
        "POST /v1/messages HTTP/1.1\r\nhost: {address}\r\ncontent-length: {}\r\n\r\n{body}",
        body.len()
    );
    let (mut firsts, mut chunks) = (Vec::new(), Vec::new());
    for turn in 0..TURNS {
        let began = now(Monotonic);
        stream.get_mut().write_all(request.as_bytes()).unwrap();
        for line in (&mut stream).lines().map(Result::unwrap).take_while(|line| line != "0") {
            let Some(sent) = line.split('@').nth(1) else { continue };
            match firsts.len() == turn {
                true => firsts.push((now(Monotonic) - began) as f64),
                false => chunks.push((now(Monotonic) - sent.parse::<u64>().unwrap()) as f64),
            }
        }
    }
    println!("{} {}", median(firsts), median(chunks));
}

pub(crate) fn measure() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || {
        listener.incoming().for_each(|stream| drop(answer(stream.unwrap())))
    });
    println!(
        "\n| Model traffic | Request | Added to the first token | Added to a chunk | The proxy's peak memory |\n|---|---|---|---|---|"
    );
    for (case, options) in [
        ("read", &[][..]),
        ("under a budget", &["--budget", "1000000usd"]),
        ("under a rule on tools", &["--policy", "rule.cedar"]),
    ] {
        let mut scene = Scene::new(User::Normal);
        scene.write("rule.cedar", TOOL_RULE);
        scene.option(&[&["--model-server", &format!("http://{address}")], options].concat());
        for bytes in [100_000, 1_000_000, 20_000_000] {
            let line = format!("bench talk {address} {bytes} >times");
            scene.write("talk", &line);
            let times = || {
                Vec::from_iter(
                    scene
                        .read("times")
                        .split_whitespace()
                        .map(|it| it.parse::<f64>().unwrap() / 1e6),
                )
            };
            scene.unguarded(&["sh", "talk"]).succeed();
            let (bare, mut actor) = (times(), Actor::start(&mut scene.guarded(&["actor"])));
            assert!(actor.ask("run sh talk").starts_with("ok"));
            let peak = actor.process.part("network").status("VmHWM");
            let said = actor.finish().exited(0).said(&format!("in {TURNS} turns")).stderr;
            assert!(!said.contains("unread"), "{said}");
            let [first, chunk] = [0, 1].map(|place| times()[place] - bare[place]);
            println!("| {case} | {} kB | {first:.2} ms | {chunk:.3} ms | {peak} |", bytes / 1000);
        }
    }
}
