//! What looks like a secret and is none, beside the secrets that it looks like.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};

use super::*;

const KEY_BODY: &str = "Zq8Lw2Nv7Rt4Yx1Bc6Hj3Km9Pd5Fs03Ns4CzQx7Lm2Zp9Rt4";

fn stand_in(prefix: &str) -> String {
    format!("{prefix}{STAND_IN_MARKER}{}", &hex::encode(noise(32))[..STAND_IN_DIGITS])
}

#[test]
fn a_variable_or_a_slot_is_no_password() {
    let slots = "%v %s %q %[2]s %2$s %(password)s %2 $DB_PASS2 $db_pass2 $dbPass2 $1 $PG_1 $$DB_PASS $env:PGPASSWORD \
        %DB_PASS% %DB_PASS2% %env(DB_PASS)% %env(resolve:DB_PASS)% $(DB_PASS) $(password) !DB_PASS! !ChangeMe! @db.password@ \
        __PASSWORD__ DB_PASS2 :password +password+ [password] %24%7BDB_PASS%7D %3Cpassword%3E %7B%7Bdb.pw%7D%7D $config.pass \
        $dbPw2 %PGPASSWORD% #DB_LOGIN# +os.environ[";
    for slot in slots.split(' ') {
        for url in [
            format!("postgres://app:{slot}@db.corp.net/app"),
            format!("mysql://db.corp.net/?password={slot}"),
        ] {
            // A bracket ends a value in a query.
            if url.contains("app:") || !slot.contains([')', ']']) {
                assert_eq!(kinds(&url), [""; 0], "{url}");
            }
        }
    }
}

#[test]
fn the_logins_of_tutorials_and_compose_files_pass() {
    let logins = "postgres:mysecretpassword@localhost root:root@mysql:3306 root:example@mongo:27017 admin:admin@localhost \
        shop:shop@db/shop shop:shop_password@db shop:shop123@postgres u:sentinel_pass@127.0.0.1 user:password123@localhost:5432 user:pass1234@127.0.0.1 \
        root:123456@localhost dbuser:dbpass@db.corp.net u:your-db-password@db.corp.net :redispassword@redis:6379";
    for login in logins.split(' ') {
        assert_eq!(kinds(format!("postgresql://{login}")), [""; 0], "{login}");
    }
}

#[test]
fn real_passwords_are_found_on_any_host() {
    let logins = "app:Zx81kq@localhost app:hunter2@db app:$ecr3tP4ss@db app:%40Zx81kq%21@db app:Pa$$w0rd@db app:Summer2024!@db \
        app:$Xk9fLq2Vb@db app:!Xk9fLq2Vb!@db app:(Xk9fLq2Vb)@db app:password8271@db app:K9X_2LQ7ZP@db app:correcthorse@db \
        admin:password123@db.corp.net shop:shop@10.1.2.3 root:123456@db.corp.net app:%zXk9fLq2@db";
    for login in logins.split(' ') {
        assert_eq!(kinds(format!("postgresql://{login}")), ["database_url"], "{login}");
    }
}

#[test]
fn a_real_password_that_resembles_a_variable_is_found() {
    let passwords = "%24kqjWmzpRtvbLx %2AkqjWmzpRtvbLx%2A %24kqjpwmzprtvblx %40horse_secret K7Q2_PW9X4M1ZT8 K7KEY2_X4M1ZT8 \
        #CorrectHorseBattery# *CorrectHorseBattery* !Correct_Horse! Xk9fLq2Vb[ Xk9fLq2Vb%5B :kqjpwmzprt";
    for password in passwords.split(' ') {
        assert_eq!(
            kinds(format!("postgres://app:{password}@prod.corp.io/x")),
            ["database_url"],
            "{password}"
        );
    }
}

#[test]
fn only_a_loopback_address_of_ipv6_is_local() {
    let is_found = |host| !kinds(format!("postgres://shop:shop@{host}/x")).is_empty();
    assert_eq!(
        ["[2a01:4f8::1]", "[fd00::1]:5432", "[fe80::1%25eth0]", "[::ffff:10.1.2.3]"].map(is_found),
        [true; 4]
    );
    assert_eq!(["[::1]", "[::1]:5432", "[host]"].map(is_found), [false; 3]);
}

#[test]
fn a_prefix_amid_url_safe_base64_is_no_token() {
    let random = BASE64_URL_SAFE_NO_PAD.encode(noise(30_000));
    let lookalikes = [
        format!("-sk-{}-", &KEY_BODY[..41]),
        format!("Qhf_{}-", &KEY_BODY[..34]),
        format!("-{TOKEN}q"),
        format!("Q{TOKEN}"),
    ];
    for (index, piece) in random.as_bytes().chunks_exact(400).enumerate() {
        let (lead, tail) = piece.split_at(1 + index * 2);
        for lookalike in &lookalikes {
            let text = [b"\"", lead, lookalike.as_bytes(), tail, b"\""].concat();
            assert_eq!(kinds(&text), [""; 0], "{}", text.escape_ascii());
        }
    }
}

#[test]
fn a_token_that_is_joined_to_a_name_an_id_or_another_token_is_found() {
    for lead in
        ["MY_GITHUB_TOKEN_", "myServiceAccountForProduction-", "aB3dE6fGh9IjK2lM5nOp8QrS-", "\\n", "\\u003d"]
    {
        assert_eq!(kinds(format!("{lead}{TOKEN}")), ["github_token"], "{lead}");
        assert_eq!(kinds(format!("{lead}sk-ant-api03-{KEY_BODY}")), ["anthropic_key"], "{lead}");
    }
    for separator in ["", "-", "_"] {
        let three = [TOKEN; 3].join(separator);
        assert_eq!(Lexicon::default().scan(three.as_bytes()).found.len(), 3, "{three}");
    }
}

#[test]
fn a_token_between_separators_is_found_whatever_is_joined_to_it() {
    let random = BASE64_URL_SAFE_NO_PAD.encode(noise(3000)).replace(['-', '_'], "");
    for (kind, token) in [
        ("github_token", TOKEN.into()),
        ("openai_key", format!("sk-{KEY_BODY}")),
        ("openai_key", format!("sk-{}", hex::encode(noise(16)))),
        ("aws_key_id", format!("AKIA{}", KEY_BODY[..16].to_uppercase())),
        ("slack_token", format!("xoxb-123456789012-1234567890123-{}", &KEY_BODY[..24])),
        ("google_key", format!("AIza{}", &KEY_BODY[..35])),
        ("huggingface_token", format!("hf_{}", &KEY_BODY[..34])),
    ] {
        for lead in ["a", "TOKEN", &random[..16], &random[20..40], &random[100..300]] {
            for tail in
                ["", "_prod", "-v2", &format!("_{}", &random[40..60]), &format!("-{}", &random[300..500])]
            {
                for separator in ["-", "_"] {
                    let text = format!("{lead}{separator}{token}{tail}");
                    assert_eq!(kinds(&text), [kind], "{text}");
                }
            }
        }
    }
}

#[test]
fn a_token_with_no_separator_is_noise_only_after_forty_random_characters() {
    let found = [39, 40].map(|length| kinds(format!("a_{}{TOKEN}", &KEY_BODY[..length - 2])).len());
    assert_eq!(found, [1, 0]);
}

#[test]
fn a_long_prefix_is_never_noise() {
    assert_eq!(kinds(format!("a_{KEY_BODY}sk-ant-api03-{KEY_BODY}")), ["anthropic_key"]);
}

#[test]
fn a_stand_in_is_no_secret_with_any_prefix() {
    let prefixes = "sk-ant-api03- sk-ant-oat01- sk-proj- sk- ghp_ github_pat_ glpat- xoxb- hf_ AIza ya29. sk_live_ npm_ \
        aws_secret_access_key= postgres://app:";
    for prefix in prefixes.split(' ') {
        let text = format!("{}@db", stand_in(prefix));
        assert_eq!(kinds(&text), [""; 0], "{text}");
        assert_eq!(kinds(BASE64_URL_SAFE_NO_PAD.encode(&text)), [""; 0], "{text}");
    }
}

#[test]
fn no_secret_hides_beside_or_inside_a_stand_in() {
    let key = format!("sk-ant-api03-{KEY_BODY}");
    for text in [
        format!("{}{KEY_BODY}", stand_in("sk-ant-api03-")),
        format!("{}-{KEY_BODY}", stand_in("sk-ant-api03-")),
        stand_in(&key),
        format!("sk-ant-api03-{STAND_IN_MARKER}{KEY_BODY}"),
        format!("sk-ant-api03-{}{STAND_IN_MARKER}{}", &KEY_BODY[..10], &KEY_BODY[10..]),
        format!("{}{key}", stand_in("ghp_")),
        format!("{}-{key}", stand_in("ghp_")),
        format!("ghp_{STAND_IN_MARKER}{key}"),
        format!("ghp_{STAND_IN_MARKER}{TOKEN}"),
        stand_in(TOKEN),
    ] {
        let masked = Lexicon::default().masked(&text).unwrap_or_else(|| panic!("{text}"));
        assert!(!masked.contains(&KEY_BODY[36..]) && !masked.contains(&TOKEN[28..]), "{masked}");
    }
}

#[test]
fn allowed_findings_do_not_crowd_out_another() {
    let allowed = Lexicon::default().scan(TOKEN.as_bytes()).found[0].digest;
    let lexicon = Lexicon::default().allowing(move |found| found.digest == allowed);
    let many = format!("{TOKEN} ").repeat(100);
    assert!(lexicon.scan(&compress(Coding::Gzip, many.as_bytes())).found.is_empty());
    let found = lexicon.scan(&compress(Coding::Gzip, format!("{many}sk-{KEY_BODY}").as_bytes())).found;
    assert_eq!(found.iter().map(|found| found.label.kind).collect::<Vec<_>>(), ["openai_key"]);
}
