"""Stores each message with psycopg2, and confirms each commit."""

import os

import psycopg2
from psycopg2.extras import LogicalReplicationConnection


def consume(message):
    rows.write(message.payload + b"\n")
    if message.payload[:1] == b"C":
        os.fsync(rows.fileno())
        message.cursor.send_feedback(flush_lsn=message.data_start)


cursor = psycopg2.connect("dbname=postgres", connection_factory=LogicalReplicationConnection).cursor()
options = {"proto_version": "1", "publication_names": os.environ["WALSIM_PUBLICATION"]}
cursor.start_replication(slot_name=os.environ["WALSIM_SLOT"], options=options)
with open(os.environ["WALSIM_DIR"] + "/rows", "ab", buffering=0) as rows:
    cursor.consume_stream(consume)
