use std::io::ErrorKind;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tokio::io::{AsyncWriteExt, BufReader, duplex, split};

use super::*;
use crate::budget::Budget;

fn ends(flow: Flow, budget: &Budget) -> ((Tether, Carrier), (Tether, Carrier)) {
    (
        Tether::new(flow, &Buffers::of_frontend()),
        Tether::new(flow, &Buffers::of_executor(budget)),
    )
}

/// Joins two carriers, and cuts their link after each of `cuts` bytes in either direction, losing
/// whatever was on the way.
async fn link(near: Carrier, far: Carrier, cuts: Vec<u64>) {
    let mut ends = [Some(near), Some(far)];
    for (round, cut) in cuts.into_iter().chain([u64::MAX]).enumerate() {
        let ((near_stream, near_wire), (far_stream, far_wire)) = (duplex(9000), duplex(9000));
        let wire = async move {
            let ((from_near, mut to_near), (from_far, mut to_far)) =
                (split(near_wire), split(far_wire));
            let (mut from_near, mut from_far) = (from_near.take(cut), from_far.take(cut));
            tokio::select! {
                _ = tokio::io::copy(&mut from_near, &mut to_far) => {}
                _ = tokio::io::copy(&mut from_far, &mut to_near) => {}
            }
        };
        let carry = async |end: &mut Option<Carrier>, stream| match end {
            None => Carrier::refuse(stream).await,
            Some(carrier) => {
                if carrier
                    .carry(BufReader::new(stream), round == 0, Vec::new())
                    .await
                    == Carried::ToTheEnd
                {
                    *end = None;
                }
            }
        };
        let [near, far] = &mut ends;
        tokio::join!(carry(near, near_stream), carry(far, far_stream), wire);
    }
}

async fn exchange(tether: Tether, data: &[u8]) -> Vec<u8> {
    let (mut reader, mut writer) = split(tether);
    let mut received = Vec::new();
    let send = async {
        writer.write_all(data).await.unwrap();
        writer.shutdown().await.unwrap();
    };
    tokio::join!(send, reader.read_to_end(&mut received))
        .1
        .unwrap();
    received
}

#[tokio::test]
async fn no_byte_is_lost_or_repeated_wherever_the_cuts_fall() {
    for seed in 0..12 {
        let mut random = StdRng::seed_from_u64(seed);
        let block: Vec<u8> = (0..8191).map(|_| random.random()).collect();
        let (up, down) = (block.repeat(700), block.repeat(random.random_range(0..700)));
        let cuts = (0..60).map(|_| 1 << random.random_range(0..19)).collect();
        let flow = [Flow::Standard, Flow::Frugal][seed as usize % 2];
        let budget = Budget::new([0, 1 << 18, 1 << 25][seed as usize % 3]);
        let ((near, near_carrier), (far, far_carrier)) = ends(flow, &budget);
        let linked = link(near_carrier, far_carrier, cuts);
        let (got_down, got_up, ()) =
            tokio::join!(exchange(near, &up), exchange(far, &down), linked);
        assert!(got_up == up && got_down == down, "seed {seed}");
        assert_eq!(budget.free(), budget.size());
    }
}

#[tokio::test]
async fn a_drop_delivers_what_was_written_and_then_reads_as_an_error() {
    let ((mut near, near_carrier), (mut far, far_carrier)) = ends(Flow::Frugal, &Budget::new(0));
    near.write_all(b"last words").await.unwrap();
    drop(near);
    link(near_carrier, far_carrier, vec![12]).await;
    let mut received = Vec::new();
    let error = far.read_to_end(&mut received).await.unwrap_err();
    assert_eq!(
        (&received[..], error.kind()),
        (&b"last words"[..], ErrorKind::ConnectionReset)
    );
}

#[tokio::test]
async fn a_peer_that_sends_past_the_window_is_cut() {
    let ((mut tether, carrier), (stream, mut peer)) = (
        Tether::new(Flow::Frugal, &Buffers::of_frontend()),
        duplex(64 * 1024),
    );
    let flood = async move {
        let _ = peer.write_all(&state::header(state::DATA, u64::MAX)).await;
        while peer.write_all(&[0; 4096]).await.is_ok() {}
    };
    let (carried, ()) = tokio::join!(
        carrier.carry(BufReader::new(stream), true, Vec::new()),
        flood
    );
    assert_eq!(carried, Carried::ToTheEnd);
    drop(carrier);
    let error = tether.read_to_end(&mut Vec::new()).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::ConnectionAborted);
}

#[tokio::test(start_paused = true)]
async fn a_stalled_reader_costs_the_writer_no_budget() {
    let budget = Budget::new(1 << 25);
    let ((mut near, near_carrier), (mut far, far_carrier)) = ends(Flow::Frugal, &budget);
    tokio::spawn(link(near_carrier, far_carrier, Vec::new()));
    tokio::spawn(async move { while far.write_all(&[0; 65536]).await.is_ok() {} });
    near.read_exact(&mut vec![0; 4 << 20]).await.unwrap();
    tokio::time::sleep(Duration::from_secs(1)).await;
    assert_eq!(budget.free(), budget.size());
}
