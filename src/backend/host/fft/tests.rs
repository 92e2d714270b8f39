use std::f64::consts::TAU;

use super::*;

type Z = Complex<f64>;

const LENGTHS: [&[usize]; 7] = [&[2], &[7], &[12], &[4, 5], &[300, 22], &[3, 4, 6], &[5, 2, 3]];

fn spec(kind: FftKind, lengths: &[usize], batch: usize, interleaved: bool) -> FftSpec {
    FftSpec { kind, dtype: DType::C64, lengths: lengths.into(), batch, interleaved }
}

fn run<A, B>(spec: &FftSpec, direction: Direction, input: *mut A, output: *mut B) {
    // SAFETY: the tests' buffers are vectors of their own, of the planned sizes.
    unsafe { HostFftPlan::new(spec).unwrap().run(direction, input as Address, output as Address) }
}

fn noise(len: usize) -> Vec<Z> {
    let mut rng = fastrand::Rng::with_seed(1);
    (0..len).map(|_| Z::new(rng.f64() - 0.5, rng.f64() - 0.5)).collect()
}

/// The transform by its definition. `stride` is that of the last transformed axis.
fn by_definition(data: &[Z], lengths: &[usize], mut stride: usize, sign: f64) -> Vec<Z> {
    let mut data = data.to_vec();
    for &len in lengths.iter().rev() {
        let roots: Vec<_> = (0..len).map(|j| Z::cis(sign * TAU * j as f64 / len as f64)).collect();
        let bin = |at: usize| {
            let k = at / stride % len;
            (0..len).map(|j| data[at - k * stride + j * stride] * roots[j * k % len]).sum()
        };
        data = (0..data.len()).map(bin).collect();
        stride *= len;
    }
    data
}

fn assert_close(found: &[Z], expected: &[Z]) {
    assert_eq!(found.len(), expected.len());
    assert!(found.iter().zip(expected).all(|(a, b)| (a - b).norm() < 1e-9));
}

#[test]
fn complex_transforms_match_the_definition() {
    for lengths in LENGTHS {
        for (batch, interleaved) in [(1, false), (2, false), (3, true)] {
            let spec = spec(FftKind::ComplexToComplex, lengths, batch, interleaved);
            let stride = if interleaved { batch } else { 1 };
            let signal = noise(batch * lengths.iter().product::<usize>());
            let (mut input, mut output) = (signal.clone(), vec![Z::ZERO; signal.len()]);
            run(&spec, Direction::Forward, input.as_mut_ptr(), output.as_mut_ptr());
            assert_close(&output, &by_definition(&signal, lengths, stride, -1.0));
            assert_eq!(input, signal);

            let both = input.as_mut_ptr();
            run(&spec, Direction::Inverse, both, both);
            assert_close(&input, &by_definition(&signal, lengths, stride, 1.0));
        }
    }
}

#[test]
fn real_transforms_match_the_definition_and_invert() {
    for lengths in LENGTHS {
        let (count, last) = (lengths.iter().product::<usize>(), lengths[lengths.len() - 1]);
        let signal: Vec<_> = noise(2 * count).iter().map(|z| Z::from(z.re)).collect();
        let full = by_definition(&signal, lengths, 1, -1.0);
        let half: Vec<_> = full.chunks(last).flat_map(|row| &row[..=last / 2]).copied().collect();

        let mut reals: Vec<_> = signal.iter().map(|z| z.re).collect();
        let mut spectrum = vec![Z::ZERO; half.len()];
        let forward = spec(FftKind::RealToComplex, lengths, 2, false);
        run(&forward, Direction::Forward, reals.as_mut_ptr(), spectrum.as_mut_ptr());
        assert_close(&spectrum, &half);
        assert!(reals.iter().zip(&signal).all(|(real, z)| *real == z.re));

        let inverse = spec(FftKind::ComplexToReal, lengths, 2, false);
        run(&inverse, Direction::Inverse, spectrum.as_mut_ptr(), reals.as_mut_ptr());
        assert_close(&reals.iter().map(|x| Z::from(x / count as f64)).collect::<Vec<_>>(), &signal);
        assert!(spectrum.iter().all(|z| z.is_nan()));
    }
}

#[test]
fn input_that_is_not_hermitian_shows_in_the_result() {
    let spec = FftSpec { dtype: DType::C32, ..spec(FftKind::ComplexToReal, &[4], 1, false) };
    for (bin, expected) in [(0, [1.0; 4]), (2, [1.0, -1.0, 1.0, -1.0])] {
        let (mut spectrum, mut signal) = ([Complex::<f32>::ZERO; 3], [0.0f32; 4]);
        spectrum[bin].im = 1.0;
        run(&spec, Direction::Inverse, spectrum.as_mut_ptr(), signal.as_mut_ptr());
        assert_eq!(signal, expected);
    }
}

#[test]
fn impossible_transforms_are_refused() {
    let real = spec(FftKind::RealToComplex, &[4], 2, true);
    let integers = FftSpec { dtype: DType::I32, interleaved: false, ..real.clone() };
    for spec in [real, integers, spec(FftKind::ComplexToComplex, &[], 1, false)] {
        assert!(matches!(HostFftPlan::new(&spec), Err(Failure::Unsupported(_))));
    }
}
