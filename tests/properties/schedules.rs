//! Schedules, compared with a model of cron.

use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use mdos_workspace::schedule::{Schedule, Slots};
use proptest::sample::select;

use super::for_all;

/// Vixie cron as it works: it wakes each minute, and looks at how far the wall clock has moved.
fn vixie(
    minutes: &[i8],
    hours: &[i8],
    is_fixed: bool,
    zone: &TimeZone,
    from: Timestamp,
    to: Timestamp,
) -> Vec<Timestamp> {
    let minute = SignedDuration::from_mins(1);
    let matches = |wall: jiff::civil::DateTime| minutes.contains(&wall.minute()) && hours.contains(&wall.hour());
    let mut reached = zone.to_datetime(from - minute);
    let fires = |now: &Timestamp| {
        let wall = zone.to_datetime(*now);
        let mut fires = false;
        while reached < wall {
            reached += minute;
            fires |= matches(reached);
        }
        if is_fixed { fires } else { matches(wall) }
    };
    std::iter::successors(Some(from), |now| Some(*now + minute)).take_while(|now| *now <= to).filter(fires).collect()
}

#[test]
fn slots_are_those_of_vixie_cron_however_cycles_fall() {
    let minutes = vec![("30", vec![30]), ("0,15", vec![0, 15]), ("*/20", vec![0, 20, 40]), ("0-59/30", vec![0, 30])];
    let hours = vec![
        ("2", vec![2]),
        ("1", vec![1]),
        ("0-3", vec![0, 1, 2, 3]),
        ("*", (0..24).collect()),
        ("*/2", (0..24).step_by(2).collect()),
    ];
    let changes = vec![
        ("America/New_York", "2026-03-07"),
        ("America/New_York", "2026-10-31"),
        ("Europe/Berlin", "2026-10-24"),
        ("Australia/Lord_Howe", "2026-04-04"),
        ("Australia/Lord_Howe", "2026-10-03"),
        ("America/Havana", "2026-03-07"),
    ];
    for_all(
        300,
        (select(minutes), select(hours), select(changes), 0..2880i64, 1..4usize),
        |(minute, hour, (zone, day), cut, count)| {
            let zone = TimeZone::get(zone).unwrap();
            let origin = format!("{day}T00:00:00Z").parse::<Timestamp>().unwrap();
            let end = origin + SignedDuration::from_hours(48);
            let cut = origin + SignedDuration::from_mins(cut);
            let expected =
                vixie(&minute.1, &hour.1, !minute.0.starts_with('*') && !hour.0.starts_with('*'), &zone, origin, end);
            let schedule = Schedule::parse(&format!("{} {} * * *", minute.0, hour.0)).unwrap();
            let slots = Slots { schedule: &schedule, zone: &zone, origin };
            let (past, future) = expected.split_at(expected.partition_point(|slot| *slot <= cut));
            assert_eq!(slots.after(None).take_while(|slot| *slot <= end).collect::<Vec<_>>(), expected);
            assert_eq!(slots.after(Some(cut)).take_while(|slot| *slot <= end).collect::<Vec<_>>(), future);
            assert_eq!(slots.last(count, None, cut), past[past.len().saturating_sub(count)..].to_vec());
        },
    );
}
