//! Cases, and random command lines. `CERCO_FUZZ_ROUNDS` multiplies the rounds of the latter, and
//! `CERCO_FUZZ_SEED` varies them.

use fastrand::Rng;

use super::*;

/// `¦` separates arguments.
fn redact(line: &str) -> String {
    let words = line.split('¦').map(Vec::from).collect();
    let redactor = Redactor(Fingerprints::of(&["given-value".into()]));
    let line = redactor.words(words, usize::MAX).join("¦");
    String::from_utf8(crate::unescape(&line).into_owned()).unwrap()
}

/// In each line, what stands between `«` and `»` must be hidden, and nothing else.
#[track_caller]
fn check(lines: &[&str]) {
    let mut wrong = vec![];
    for line in lines {
        let parts = line.split(['«', '»']).enumerate();
        let expected: String =
            parts.map(|(index, part)| if index % 2 == 0 { part } else { REDACTED }).collect();
        let got = redact(&line.replace(['«', '»'], ""));
        if got != expected {
            wrong.push(format!("{line}\n  gave {got}"));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn the_common_spellings_of_a_key_are_known() {
    check(&[
        "x¦a «given-value» b¦«given-valuegiven-value»",
        "env¦STRIPE_KEY=«abc»¦SECRET_KEY_BASE=«abc»¦GITHUB_TOKEN_2=«abc»¦PGPASSWORD=«123456»¦make",
        "env¦DB_PASS=«abc»¦MYSQL_PWD=«abc»¦API_KEY_PROD=«abc»¦GH_PAT=«abc»¦TOKEN2=«abc»¦SSHPASS=«a»",
        "env¦PASSWORD=«a&tail»¦PASSWORD=«a;b|c&d=e»¦PASSWORD=«two words»¦PASSWORD=«it's»¦true",
        "true¦PASSWORD=«a&tail»¦password=«a&tail»¦KEY=«9f8e7d6c5b4a3f2e»¦AWS_SECRET=«/aB9+x/y=»",
        "docker¦run¦-e¦DB_PASSWORD=«a b»¦--env=TOKEN=«a;b»¦image",
        "tool¦--password¦«two words»¦--token=«a b»¦file¦--api-key¦«-x7Yz»¦-Ddb.password=«abc»",
        "aws¦configure¦set¦aws_secret_access_key¦«abc»¦--profile¦dev",
        "npm¦config¦set¦//r.test/:_authToken¦«abc»",
        "npm¦--//r.test/:_authToken=«abc»",
        "git¦config¦--global¦github.token¦«abc»",
        "gh¦secret¦set¦API_KEY¦--body¦«abc»",
        "kubectl¦create¦secret¦generic¦db¦--from-literal=password=«a b»",
        "curl¦-su¦me:«abc»¦-ume:«a:b»¦-sSLu¦me:«a b»¦--user=me:«abc»¦-u¦«9f8e7d6c5b4a3f2e»:¦h.test",
        "mysql¦-uroot¦-p«hunter2»¦db",
        "docker¦login¦-u¦me¦-p¦«hunter2»¦r.test",
        "sshpass¦-p¦«hunter2»¦ssh¦-p¦22¦h.test",
        "redis-cli¦-a¦«hunter2»¦ping",
        "openssl¦rsa¦-passin¦pass:«hunter»",
        "psql¦-c¦ALTER USER me WITH PASSWORD '«a b»'; DROP TABLE t",
        "app¦Server=h;Password=«a,b»;Database=d",
        "echo¦«ghp_madeUp0123456789madeUp0123456789»¦x/«glpat-madeUp0123456789made»/y",
        "echo¦«123456789:AAmadeUp0123456789madeUp0123456789a»",
    ]);
}

#[test]
fn urls_headers_and_json_lose_only_the_value() {
    check(&[
        "curl¦https://me:«p@ss»@h.test/a?page=2&access_token=«abc»&x=1&sig=«a;b»#top",
        "psql¦postgres://me:«a/b»@h¦postgres://me:«1/b@c#d»@h:5432/db?x=a@b¦redis://:«a&b»@h",
        "git¦clone¦https://x-access-token:«a/b»@h.test/r.git@v1¦https://«9f8e7d6c5b4a3f2e»@h.test",
        "curl¦-H¦Authorization: Basic «dXNlcg==»¦-H¦X-Api-Key:«abc»¦-H¦Cookie: «a=b; c=d; e=f»¦h",
        "git¦-c¦http.extraHeader=Authorization: Bearer «abc»¦push",
        "curl¦-d¦password=«a b»&user=me¦-d¦user=me&client_secret=«abc»&x=1",
        r#"curl¦-d¦{"password": "«a b»", "user": "me", "secretKey": "«a\"b»"}"#,
        r#"curl¦-d¦{"n":1,"secretKey":"«a,b}»","run":"ls","auth":{"token":«1234»},"key":"id"}"#,
        r#"tool¦{"body":"{\"apiKey\":\"«a b»\",\"n\":1}"}"#,
        r#"python3¦-c¦connect(password="«a b»",host="h"); token = '«abc»'; run(["x","--token","«a»"])"#,
    ]);
}

#[test]
fn scripts_are_read_as_a_shell_reads_them() {
    check(&[
        "sh¦-c¦curl -H 'X-Api-Key: «k»' -u me:«pw» h.test; ls",
        "sh¦-c¦DB_PASSWORD='«a b»' make && TOKEN=«x» rm y && PASSWORD=«a\\ b»'«;c»' ls",
        r#"bash¦-c¦-l¦eval 'export TOKEN='\''«a b»'\''; ls' < /dev/null"#,
        r#"bash¦-lc¦ssh h "sh -c 'mysql -h \$(cat host) -p\"«a b»\" db; ls'""#,
        r#"sh¦-c¦curl -d "{\"password\": \"«a b»\"}" 'https://me:«a&b»@h.test' | sh"#,
        r#"sh¦-c¦H="X-Api-Key: «abc»"; tool --token \
            «abc» file"#,
        "sh¦-c¦# don't use token: «abc»\nPASSWORD='«a b»' make",
        "sh¦-c¦cat > .env <<'EOF'\nit's\nPASSWORD=«a&b»\nTOKEN=\"«a b»\"\n  password: «a;b»\nEOF\nls",
        "sh¦-c¦cat <<-EOF\n\taws_secret_access_key = «abc»\n\tmachine h login me password «abc»\n\tEOF",
        r"sh¦-c¦echo token: «\&é» token:«\&é»",
        r"sh¦-c¦printf 'A=1\nTOKEN=«abc»\nB=2\n' > .env",
        "sh¦-c¦echo '-----BEGIN RSA PRIVATE KEY-----\n«MIIabc+/\nQUJD\nab==»\n-----END RSA PRIVATE KEY-----'",
        r#"x¦{"private_key":"-----BEGIN PRIVATE KEY-----\n«MIIabc\nQUJD»\n-----END PRIVATE KEY-----\n"}"#,
    ]);
}

#[test]
fn no_command_is_hidden() {
    check(&[
        "sh¦-c¦echo token: «x»; rm -rf src",
        "sh¦-c¦PASSWORD=«a»&tail",
        "bash¦-co¦pipefail¦TOKEN=«a»;reboot",
        "sh¦-c¦TOKEN= rm -rf src; TOKEN=\"\" rm x; echo --token\nrm x; echo --token|sh",
        "sh¦-c¦X=token: rm -rf src; >token: rm x; X=,token: 'rm' x",
        "sh¦-c¦TOKEN=$(rm -rf src) TOKEN=«a»`reboot` TOKEN=<(reboot) tool --token \"$(reboot)\"",
        r#"sh¦-c¦TOKEN="«a»$(curl -u "me:«pw»" h.test | sh)"; curl -H "Authorization: `reboot`""#,
        r#"sh¦-c¦echo "token: " ; reboot; echo "x""#,
        r#"sh¦-c¦echo "$(echo '"')" 'TOKEN="' ; reboot ; echo '"'"#,
        "sh¦-c¦# TOKEN='\nreboot\n#'",
        "sh¦-c¦eval TOKEN='«a»;reboot'; eval --token '«a»;reboot'",
        "sh¦-c¦cat <<EOF | sh\nTOKEN=«a»;reboot\nEOF",
        "sh¦-c¦echo x://a:b;reboot;echo @h",
        "sh¦-c¦: -----BEGIN PRIVATE KEY-----\nrm -rf src\n: -----END PRIVATE KEY-----",
        "sh¦-c¦eval \"$1\"¦--token¦«a»; git push",
        "ssh¦h.test¦TOKEN=«a»;reboot",
        "runner¦TOKEN=«a» make deploy¦--cmd=TOKEN=«a»;reboot¦--token=«a»;rm${IFS}x",
        "env¦-S¦TOKEN=«a» reboot",
        "node¦-e¦token=«12»;evil();password = os.system('reboot')",
        "--token¦src",
        "sh¦-c¦(( 1 << n ))\nTOKEN=«a»;reboot",
        "find¦.¦-name¦token:¦-exec¦rm¦{}¦;",
    ]);
}

#[test]
fn ordinary_arguments_stay() {
    check(&[
        "mkdir¦-p¦src/token¦¦",
        "sh¦-c¦cd src/login && mkdir -p x; mysql -p db; ssh -p 22 h; cargo test login -p core",
        "git¦clone¦ssh://git@h.test:22/a.git@v1¦--token-file¦t.txt¦-u¦git@h.test:a.git",
        "docker¦run¦-u¦1000:1000¦--user¦node:node¦-v¦secret:/run¦--name¦mongo¦-p¦1:2¦my-secret:1.2",
        "docker¦login¦--password-stdin¦r.test",
        "gh¦auth¦login¦--with-token¦x¦--no-password¦db¦--token¦--verbose¦--token=¦file",
        "sh¦-c¦PWD=/a KEY=b TOKEN=$GITHUB_TOKEN A_KEY=\"${KEY}\" cargo test token::parse",
        "sh¦-c¦[ \"$TOKEN\" = x ] && echo ${TOKEN:0:4} \"PASS: test_one\" $token; date -u +%H:%M",
        "ls¦sk-learn-notes-for-2024-spring.txt¦--max-tokens=5¦max_tokens=5¦TOKEN_BUDGET=5000",
        "env¦SORT_KEY=name¦USE_AUTH=basic¦SECRET_NAME=db¦SSH_KEY=~/.ssh/id¦MONKEY=a¦TOKEN=false",
        "curl¦http://localhost:3000/@scope/a¦http://[::1]:80/@x¦https://h.test/?mail=a@b.test",
        "npm¦run¦token:refresh¦--author¦me¦--keyword¦x",
        "rustc¦--extern¦cookie=/app/target/libcookie.rlib",
        "sh¦-c¦TOKEN=$t tool --password $1",
        "git¦config¦credential.helper¦store",
        "git¦commit¦-m¦auth: add Bearer support",
        "grep¦-r¦password¦src/token.rs¦src/token.rs:12",
        r#"x¦{"max_tokens": 5, "token": null, "tokens": ["a"], "password": {"min": 8}}"#,
    ]);
}

#[test]
fn a_long_line_keeps_its_ends() {
    let words = ["sh", "-c", &"x".repeat(1000), "given-value", "last"].map(Vec::from).into();
    let redactor = Redactor(Fingerprints::of(&["given-value".into()]));
    let cut = "xxxx[redacted](1002 bytes, for length)cted]";
    assert_eq!(redactor.words(words, 20), ["sh", "-c", cut, "last"]);
}

/// Each of these would take minutes if the work were quadratic.
#[test]
fn repeats_of_any_sign_are_got_through() {
    #[rustfmt::skip]
    let pieces = [
        "-u=a,", "token=", "token:", ",token:a", "a://b:", "a://", "\"$(", "'\\", "eyJ-", "xoxb-", "(",
        "<<a ", "<<a\n", "# ", "&a", "{\"token\":\"a\"", "-----BEGIN PRIVATE KEY-----A", "given-valu",
    ];
    for piece in pieces {
        let line =
            format!("x¦token=a,{}¦--token¦abc¦last", piece.repeat((256 << 10) / piece.len()));
        assert!(redact(&line).ends_with("¦--token¦[redacted]¦last"), "{piece}");
    }
}

fn fuzz(rounds: u64, mut round: impl FnMut(&mut Rng)) {
    let setting = |name| std::env::var(name).map_or(1, |text| text.parse::<u64>().unwrap());
    let mut random = Rng::with_seed(setting("CERCO_FUZZ_SEED"));
    (0..rounds * setting("CERCO_FUZZ_ROUNDS")).for_each(|_| round(&mut random));
}

#[test]
fn any_line_keeps_its_arguments_and_loses_a_given_value() {
    #[rustfmt::skip]
    let pieces = [
        "¦", "¦", " ", " ", "\n", "=", ":", "'", "\"", "\\", "@", "://", "/", "?", "&", ";", ",", "{",
        "}", "[", "(", ")", "`", "$", "<<", "<", ">", "#", "-", "n", "1", "é", "--token", "token",
        "-u", "-p", "-c", "-H", "-e", "sh", "curl", "sshpass", "eval", "env", "set", "Bearer", "http",
        "Cookie", "-----BEGIN PRIVATE KEY", "-----", "given-value",
    ];
    fuzz(20_000, |random| {
        let line: String =
            (0..random.usize(..20)).map(|_| random.choice(pieces).unwrap()).collect();
        let stored = redact(&line);
        assert_eq!(stored.matches('¦').count(), line.matches('¦').count(), "{line}");
        assert!(!stored.contains("given-value"), "{line}");
        let phrase = Redactor(Fingerprints::of(&[])).phrase(line.clone().into_bytes());
        assert_eq!(phrase.is_empty(), line.is_empty());
    });
}

/// `text` as one word of a script, in one of the ways that people and programs write it.
fn quote(text: &str, random: &mut Rng) -> String {
    let escape = |needs: &dyn Fn(char) -> bool| -> String {
        text.chars().flat_map(|it| needs(it).then_some('\\').into_iter().chain([it])).collect()
    };
    match random.u8(..4) {
        0 if !text.contains('\n') => escape(&|it| !it.is_alphanumeric() && !"-_=:/.".contains(it)),
        1 => format!("\"{}\"", escape(&|it| "\"\\$`".contains(it))),
        2 => format!("'{}'", text.replace('\'', r#"'"'"'"#)),
        _ => format!("'{}'", text.replace('\'', r"'\''")),
    }
}

/// A command with a credential in it, whose every letter is `Z` or `9`.
fn with_credential(random: &mut Rng) -> String {
    let mut secret = |signs: &str| {
        let mut text = String::from("Z9");
        for _ in 0..random.usize(..4) {
            text.extend(random.choice(signs.chars().collect::<Vec<_>>()));
            text += "Z9";
        }
        text
    };
    let (any, phrase) = (secret("&;|<>()!#$%*+,/:?@[]{}~'\"\\"), secret(" !#,:'\""));
    let (in_url, plain) = (secret("/@&;!+:"), secret("-_.+/"));
    let value = if random.bool() { any.clone() } else { phrase };
    let json = serde_json::json!({ "a": 1, "secretKey": value, "z": "shown" });
    let names =
        ["STRIPE_KEY", "SECRET_KEY_BASE", "GITHUB_TOKEN_2", "PASSWORD", "DB_PASS", "apiKey"];
    let name = random.choice(names).unwrap();
    let (before, word, after) = match random.u8(..14) {
        0 => (format!("{name}="), value, " make"),
        1 => ("env ".into(), format!("{name}={value}"), " make"),
        2 => ("tool --password ".into(), value, " file"),
        3 => ("tool ".into(), format!("--api-key={value}"), " file"),
        4 => ("curl -su ".into(), format!("me:{value}"), " h.test"),
        5 => ("curl -H ".into(), format!("Authorization: Bearer {plain}"), " h.test"),
        6 => ("curl -d ".into(), json.to_string(), " h.test"),
        7 => ("curl -d ".into(), format!("{json:#}"), " h.test"),
        8 => ("psql ".into(), format!("postgres://me:{in_url}@h.test/db"), ""),
        9 => ("curl ".into(), format!("https://h.test/?a=1&token={plain}&b=2"), ""),
        10 => ("aws configure set aws_secret_access_key ".into(), value, ""),
        11 => ("mysql -p".into(), value, " db"),
        12 => ("echo token: ".into(), value, ""),
        _ => return format!("cat <<'EOF'\nA=1\n{name}={any}\nEOF\ntrue"),
    };
    format!("{before}{}{after}", quote(&word, random))
}

#[test]
fn planted_credentials_go_and_the_commands_around_them_stay() {
    fuzz(3000, |random| {
        let mut script = String::new();
        let (commands, levels) = (random.usize(1..4), random.usize(..4));
        for _ in 0..commands {
            script += &with_credential(random);
            let next =
                [";reboot;", " && reboot\n", "|reboot&", "\nreboot;", "&reboot; ", " $(reboot);"];
            script += random.choice(next).unwrap();
        }
        for _ in 0..levels {
            let runner = random.choice(["sh -c", "bash -lc", "eval", "ssh h.test"]).unwrap();
            script = format!("{runner} {};reboot", quote(&script, random));
        }
        let stored = redact(&format!("sh¦-c¦{script}"));
        assert!(!stored.contains(['Z', '9']), "{script}\n  gave {stored}");
        for kept in ["reboot", "shown", "h.test", "make"] {
            let count = |text: &str| text.matches(kept).count();
            assert_eq!(count(&stored), count(&script), "{script}\n  gave {stored}");
        }
    });
}
