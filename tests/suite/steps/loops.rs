//! `iterate` and `iterate_while` do what plain loops do, or refuse.

use ndcuda::prelude::*;
use ndcuda::{Result, Turn, explain, fuse, iterate, iterate_while};

use crate::common::{device, devices, private_device};
use crate::oracle::fails;

/// Enough turns for some launch graphs, and a few that are left over.
const TURNS: usize = 205;

/// Runs a test on one device, and with its arrays split along their first axes.
macro_rules! in_both_places {
    ($test:ident) => {{
        $test(&|shape: &[usize], values: &[i64]| {
            DeviceArray::from_slice(&device(), shape, values)
        })?;
        $test(&|shape: &[usize], values: &[i64]| {
            ShardedArray::from_slice(&devices(), shape, Split::axis(0), values)
        })
    }};
}

type Make<'a, P> = &'a dyn Fn(&[usize], &[i64]) -> Result<Array<i64, P>>;

type Body<'a, P> = &'a mut dyn FnMut(Turn, &mut Array<i64, P>, &mut Generator) -> Result<()>;

fn counting<P: Place>(make: Make<P>, shape: &[usize]) -> Result<Array<i64, P>> {
    make(shape, &Vec::from_iter((0..).take(shape.iter().product())))
}

#[test]
fn the_tour_of_loops_holds() -> Result<()> {
    fn tour<P: Place>(make: Make<P>) -> Result<()> {
        let mut u = make(&[6], &[0, 4, 0, 4, 2, 4])?.cast::<f64>().eval()?;
        let (mut trace, mut noise) = (u.new_zeros::<f64>([4])?, u.zeros_like()?);
        let (mut random, mut calls) = (Generator::new(1), 0);
        iterate(4, |t| {
            calls += 1;
            let time = t.like(&u);
            u.update(|u| u + time)?;
            noise.assign(random.normal_like(&u))?;
            trace.index_axis_mut(0, t)?.assign(u.min(..))
        })?;
        assert_eq!((trace.to_vec()?, calls), (vec![0.0, 1.0, 3.0, 6.0], 1));
        let mut plain = Generator::new(1);
        plain.advance(18);
        assert_eq!((noise.to_vec()?, random.position()), (plain.normal_like(&u).to_vec()?, 24));

        let mut halve = |_: Turn| {
            u.update(|u| u * 0.5)?;
            u.max(..).greater(1.0).eval()
        };
        assert_eq!((iterate_while(0, &mut halve)?, iterate_while(100, &mut halve)?), (0, 4));
        assert_eq!(u.max(..).item()?, 0.625);
        assert!(explain(|| iterate(9, |t| u.update(|u| t.like(&u) + u)))?.contains("kernel"));
        assert_eq!(u.max(..).item()?, 0.625);
        Ok(())
    }
    in_both_places!(tour)
}

#[test]
fn the_counter_reads_and_writes_rows_along_any_axis() -> Result<()> {
    fn rows<P: Place>(make: Make<P>) -> Result<()> {
        macro_rules! turn {
            ($t:expr, $x:expr) => {{
                let (t, [source, rows, columns, state]) = ($t, $x);
                state.update(|x| (x.roll(0, 1) * 3 + source.index_axis(0, t)) % 1009)?;
                rows.index_axis_mut(0, t)?.slice_mut(s![..;-2])?.assign(state.slice(s![..2]))?;
                rows.slice_mut(s![1.., ..])?.index_axis_mut(0, t)?.update(|row| row.flip(0) - 1)?;
                columns.index_axis_mut(-1, t)?.assign(rows.index_axis(0, t) + &*state)
            }};
        }
        let new = || -> Result<_> {
            let [source, rows] = [TURNS, TURNS + 1].map(|len| counting(make, &[len, 4]));
            Ok([source?, rows?, counting(make, &[4, TURNS])?, counting(make, &[4])?])
        };
        let (mut plain, mut looped) = (new()?, new()?);
        (0..TURNS).try_for_each(|t| turn!(t, plain.each_mut()))?;
        // The second run goes on where the first has stopped, and follows what its scope has recorded.
        iterate(0..3, |t| turn!(t, looped.each_mut()))?;
        fuse(|| {
            looped[3].update(|x| -x)?;
            looped[3].update(|x| -x)?;
            iterate(3..TURNS, |t| turn!(t, looped.each_mut()))
        })?;
        for (looped, plain) in looped.iter().zip(&plain) {
            assert_eq!(looped.to_vec()?, plain.to_vec()?);
        }
        Ok(())
    }
    in_both_places!(rows)
}

#[test]
fn generators_draw_as_in_a_plain_loop() -> Result<()> {
    fn draws<P: Place>(make: Make<P>) -> Result<()> {
        let run = |is_looped: bool| {
            let (mut x, mut dice) = (counting(make, &[7])?, counting(make, &[3])?);
            let mut random = Generator::new(5);
            let mut turn = || {
                let (mut ahead, mut fixed) = (random.clone(), Generator::new(9));
                ahead.advance(1000);
                for generator in [&mut random, &mut ahead, &mut fixed] {
                    generator.fill_integers(&mut dice, 0..1000)?;
                    x.update(|x| x * 3 + dice.sum(..))?;
                }
                random.advance(2);
                x.max(..).not_equal(0).eval()
            };
            match is_looped {
                true => assert_eq!(iterate_while(TURNS, |_| turn())?, TURNS),
                false => (0..TURNS).try_for_each(|_| turn().map(drop))?,
            }
            Ok::<_, Error>((x.to_vec()?, random.position()))
        };
        assert_eq!(run(true)?, run(false)?);
        Ok(())
    }
    in_both_places!(draws)
}

#[test]
fn a_condition_stops_the_loop_in_any_turn() -> Result<()> {
    fn stops<P: Place>(make: Make<P>) -> Result<()> {
        for last in [0, 1, 2, 3, 17, 32, 33, 64, 65, 66, 150, TURNS - 1, TURNS] {
            let (mut x, mut trace) = (counting(make, &[6])?, make(&[TURNS], &[0; TURNS])?);
            // The condition holds again after the last turn, which must not matter.
            let turns = iterate_while(TURNS, |t| {
                x.update(|x| x.roll(0, 1) + 1)?;
                trace.index_axis_mut(0, t)?.fill(1)?;
                t.like(&x).not_equal(last as i64).eval()
            })?;
            assert_eq!(turns, TURNS.min(last + 1));
            let (n, total) = (turns as i64, trace.sum(..).item()?);
            let expected = Vec::from_iter((0..6).map(|at| (at - n).rem_euclid(6) + n));
            assert_eq!((x.to_vec()?, total), (expected, n));
        }
        Ok(())
    }
    in_both_places!(stops)
}

#[test]
fn an_error_in_a_late_turn_says_which_and_keeps_the_earlier_ones() -> Result<()> {
    fn late<P: Place>(make: Make<P>) -> Result<()> {
        let (table, mut random) = (counting(make, &[150])?, Generator::new(0));
        let (mut at, mut sum) = (make(&[2], &[-1, -9])?, make(&[2], &[0, 0])?);
        let outcome = iterate(10..1000, |_| {
            random.advance(1);
            at.update(|at| at + 1)?;
            sum.update(|sum| sum + table.take(0, &at))
        });
        let Err(Error::InTurn { turn: 160, error, .. }) = &outcome else { panic!("{outcome:?}") };
        assert!(matches!(**error, Error::IndexOutOfRange { index: 150, .. }));
        fails(outcome, &["in turn 160", "loops.rs"]);
        assert_eq!((at.to_vec()?, sum.to_vec()?), (vec![150, 142], vec![149 * 75; 2]));
        assert_eq!(random.position(), 150);
        Ok(())
    }
    in_both_places!(late)
}

#[test]
fn a_body_that_cannot_repeat_is_refused_and_writes_nothing() -> Result<()> {
    fn refused<P: Place>(make: Make<P>) -> Result<()> {
        let (mut x, mut y, mut random) =
            (counting(make, &[4])?, make(&[4], &[7; 4])?, Generator::new(0));
        let (mut kept, mut counter) = (Vec::new(), None);
        let mut refuses = |words: &[&str], body: Body<P>| {
            let outcome = iterate(5, |t| {
                random.advance(1);
                x.update(|x| x + 1)?;
                body(t, &mut x, &mut random)
            });
            fails(outcome, words);
            assert_eq!((x.to_vec().unwrap(), random.position()), (vec![0, 1, 2, 3], 0));
        };
        refuses(&["cut the loop"], &mut |_, x, _| x.sum(..).item().map(drop));
        refuses(&["cut the loop"], &mut |_, x, _| x.to_vec().map(drop).or(Ok(())));
        refuses(&["index 4", "length 4"], &mut |t, x, _| x.index_axis_mut(0, t)?.fill(9));
        refuses(&["index 4"], &mut |t, x, _| x.index_axis(0, t).eval().map(drop));
        refuses(&["`assign`", "outlives"], &mut |_, x, _| {
            (&*x * 2).eval().map(|new| kept.push(new))
        });
        refuses(&["plain `for`"], &mut |_, x, _| iterate(2, |_| x.fill(1)));
        refuses(&["loop over devices"], &mut |_, _, _| devices().par_map(|_| Ok(())).map(drop));
        refuses(&["position"], &mut |_, x, random| x.fill(random.position() as i64));
        refuses(&["shapes"], &mut |t, x, _| {
            counter = Some(t);
            x.update(|x| x.slice(s![..3]))
        });
        fails(counter.unwrap().like(&x).eval().map(drop), &["loop is over"]);
        fails(iterate_while(3, |_| x.less(2).eval()), &["exactly one"]);

        let swapped = iterate(4, |_| {
            y.assign(x.roll(0, 1))?;
            std::mem::swap(&mut x, &mut y);
            Ok(())
        });
        fails(swapped, &["mem::swap", ".update("]);
        let leapfrog = iterate(4, |_| {
            y.update(|old| 2 * &x - old + x.roll(0, 1))?;
            std::mem::swap(&mut x, &mut y);
            Ok(())
        });
        fails(leapfrog, &["mem::swap"]);
        let mut time = 0;
        let drifting = iterate(4, |_| {
            time += 1;
            y.update(|y| y + &x * time)
        });
        fails(drifting, &["other constants"]);
        assert_eq!((x.to_vec()?, y.to_vec()?), (vec![0, 1, 2, 3], vec![7; 4]));
        // Without the swap that body is merely pointless. An upload starts afresh in every turn.
        iterate(4, |_| y.assign(x.roll(0, 1)))?;
        iterate(4, |_| y.update(|y| y + make(&[4], &[1, 0, 0, 2]).unwrap()))?;
        iterate(3, |_| {
            let mut own = make(&[4], &[0, 1, 0, 0])?;
            own.update(|own| own.roll(0, 1))?;
            y.update(|y| y + &own)
        })?;
        assert_eq!(y.to_vec()?, [7, 0, 4, 10]);

        fails(iterate(3, |_| (&x + 1).eval().map(|new| x = new)), &["`assign`"]);
        let replaced = iterate(3, |_| {
            random = Generator::new(1);
            Ok(())
        });
        fails(replaced, &["before the loop"]);
        Ok(())
    }
    in_both_places!(refused)
}

#[test]
fn a_turn_moves_only_the_rows_that_its_counter_picks() -> Result<()> {
    fn small<P: Place>(make: Make<P>) -> Result<()> {
        let mut rows = make(&[1 << 15, 16], &vec![0; 1 << 19])?;
        let text = explain(|| {
            iterate(9, |t| {
                let row = rows.index_axis(0, t).eval()?;
                rows.slice_mut(s![1.., ..])?.index_axis_mut(0, t)?.update(|old| old + &row)
            })
        })?;
        assert!(text.contains("scatter") && !text.contains("MiB"), "{text}");
        Ok(())
    }
    in_both_places!(small)
}

#[test]
fn loops_over_parts_of_an_array_leave_the_other_parts_alone() -> Result<()> {
    let mut x = DeviceArray::<i64>::new_unified(&device(), [4, 2])?;
    let (mut top, mut bottom) = x.view_mut().split_at(0, 3)?;
    let on_host = bottom.host_slice_mut()?;
    std::thread::scope(|threads| {
        let loops = Vec::from_iter(top.axis_iter_mut(0)?.zip(70..).map(|(mut row, most)| {
            threads.spawn(move || {
                iterate(TURNS, |_| row.update(|row| row.flip(0) - 1))?;
                iterate_while(1000, |_| {
                    row.update(|row| row + 1)?;
                    row.max(..).less(most).eval()
                })
            })
        }));
        on_host[0] = 7;
        loops.into_iter().try_for_each(|thread| thread.join().unwrap().map(drop))
    })?;
    on_host[1] = 7;
    assert_eq!(x.to_vec()?, [70, 70, 71, 71, 72, 72, 7, 7]);
    Ok(())
}

#[test]
fn work_that_is_the_same_in_every_turn_is_seldom_repeated() -> Result<()> {
    let device = private_device();
    let table = DeviceArray::from_slice(&device, [3], &[1_i64, 2, 3])?;
    for turns in [2, 7, 22, TURNS] {
        let (mut x, mut same, mut twice) = (table.copy()?, table.copy()?, table.copy()?);
        let (mut expected, before) = ([1, 2, 3], device.work().kernels);
        iterate(turns, |_| {
            x.update(|x| {
                (x.roll(0, 1) * 3 + table.cumsum(0).cumsum(0).cumsum(0).cumsum(0)) % 1009
            })?;
            // The first of these writes is the same in every turn, but the second changes what it wrote.
            twice.assign(table.cumsum(0))?;
            x.update(|x| x + twice.cumsum(0))?;
            twice.update(|twice| twice + &x)?;
            same.assign(table.cumsum(0).flip(0))
        })?;
        let kernels = device.work().kernels - before;
        for _ in 0..turns {
            expected = [0, 1, 2]
                .map(|i| (expected[(i + 2) % 3] * 3 + [1, 6, 21][i]) % 1009 + [1, 4, 10][i]);
        }
        assert_eq!((x.to_vec()?, same.to_vec()?), (expected.to_vec(), vec![6, 3, 1]));
        assert_eq!((&twice - &x).to_vec()?, [1, 3, 6]);
        assert!(turns < TURNS || kernels < 5 * TURNS as u64, "{kernels}");
    }
    Ok(())
}
