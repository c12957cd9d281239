use proptest::prelude::*;

use super::backend::{ServerError, code, decode_row};
use super::startup::{StartupPacket, settings_in_options};
use super::stream::{self, Message, Positions, Reply, Timestamp};
use super::*;
use crate::testing::seeded;
use crate::wal::lsn::{Lsn, Span, Timeline};

fn receive(inbox: &mut Inbox, bytes: &[u8]) {
    inbox.make_room();
    inbox.room()[..bytes.len()].copy_from_slice(bytes);
    inbox.filled(bytes.len());
}

#[test]
fn a_wal_message_has_postgres_layout_and_is_taken_only_whole() {
    let message = Message::Wal {
        span: Span {
            start: Lsn(0x100),
            end: Lsn(0x102),
        },
        flushed: Lsn(0x200),
    };
    let mut outbox = Outbox::default();
    message
        .encode(Timestamp(7), &mut outbox)
        .copy_from_slice(b"ab");
    assert_eq!(
        outbox.pending(),
        b"d\0\0\0\x1fw\0\0\0\0\0\0\x01\0\0\0\0\0\0\0\x02\0\0\0\0\0\0\0\0\x07ab"
    );

    let mut inbox = Inbox::new(LARGEST_SENDER_MESSAGE);
    receive(&mut inbox, &outbox.pending()[..31]);
    assert_eq!(inbox.take(), Ok(None));
    receive(&mut inbox, &outbox.pending()[31..]);
    let frame = inbox.take().unwrap().unwrap();
    assert_eq!(Message::decode(inbox.body(&frame)), Ok(message));
    assert_eq!(Message::payload(inbox.body(&frame)), b"ab");
}

#[test]
fn small_messages_have_their_declared_sizes() {
    let mut outbox = Outbox::default();
    Message::Keepalive {
        sent: Lsn(1),
        wants_reply: true,
    }
    .encode(Timestamp(0), &mut outbox);
    assert_eq!(Size::of(outbox.pending()), stream::KEEPALIVE);
    outbox.truncate(0);
    let positions = Positions {
        write: Lsn(3),
        flush: Lsn(2),
        apply: Lsn(1),
    };
    Reply::encode_status(positions, true, Timestamp(0), &mut outbox);
    assert_eq!(Size::of(outbox.pending()), stream::STATUS);
    assert_eq!(
        Reply::decode(&outbox.pending()[5..]),
        Ok(Reply::Status {
            positions,
            wants_reply: true
        })
    );
}

#[test]
fn a_length_over_the_limit_is_refused_before_any_allocation() {
    let mut inbox = Inbox::new(LARGEST_SENDER_MESSAGE);
    receive(&mut inbox, b"d\x7f\xff\xff\xff");
    assert!(inbox.take().unwrap_err().0.contains("limit of 64MiB"));
}

#[test]
fn commands_parse_as_real_clients_send_them() {
    assert_eq!(
        Command::parse("START_REPLICATION SLOT \"s\" 0/3000000 TIMELINE 2"),
        Ok(Command::StartReplication(Start {
            slot: Some("s".into()),
            position: Lsn(0x300_0000),
            timeline: Some(Timeline(2)),
            compression: crate::values::units::OrAuto::Given(Compression::None),
        }))
    );
    for text in [
        "CREATE_REPLICATION_SLOT s TEMPORARY PHYSICAL RESERVE_WAL",
        "create_replication_slot S temporary physical (RESERVE_WAL true);",
    ] {
        assert_eq!(
            Command::parse(text),
            Ok(Command::CreateSlot {
                name: "s".into(),
                temporary: true,
                reserve_wal: true
            })
        );
    }
    assert_eq!(
        Command::parse("BASE_BACKUP").unwrap_err().code,
        code::NOT_SUPPORTED
    );
    assert_eq!(
        Command::parse("START_REPLICATION SLOT s LOGICAL 0/0")
            .unwrap_err()
            .code,
        code::NOT_SUPPORTED
    );
    assert_eq!(
        Command::parse("START_REPLICATION 12").unwrap_err().code,
        code::SYNTAX
    );
}

#[test]
fn options_give_settings_in_each_of_their_forms() {
    let settings =
        settings_in_options(r"-c max_wal_send=16\ MB -cBoundary=record --a-b=1").unwrap();
    let expected = [
        ("max_wal_send", "16 MB"),
        ("boundary", "record"),
        ("a_b", "1"),
    ];
    assert_eq!(
        settings,
        expected.map(|(name, value)| (name.to_owned(), value.to_owned()))
    );
    assert!(settings_in_options("-c").is_err());
}

proptest! {
    #![proptest_config(seeded(512))]

    #[test]
    fn a_cut_message_is_refused_or_holds_no_more_than_it_was_given(
        tag in prop::sample::select(&b"wkrh\0"[..]),
        rest in prop::collection::vec(prop_oneof![Just(0u8), Just(255), any::<u8>()], 0..40),
    ) {
        let body = [&[tag][..], &rest].concat();
        if let Ok(Message::Wal { span, .. }) = Message::decode(&body) {
            prop_assert_eq!(span.size(), Size::of(Message::payload(&body)));
        }
        prop_assert_eq!(
            Reply::decode(&body).is_ok(),
            tag == b'h' || (tag == b'r' && rest.len() >= 33)
        );
        prop_assert!(decode_row(&body).map_or(true, |row| row.len() * 4 < body.len()));
        prop_assert!(ServerError::decode(&body).is_err() || body.contains(&0));
        prop_assert!(StartupPacket::decode(&body).is_err() || body.len() >= 4);
    }
}
