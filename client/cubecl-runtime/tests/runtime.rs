//! What is particular to this runtime: its errors, its cache, and launches that the C ABI has no form for.

use std::net::TcpListener;
use std::process::Command;
use std::{env, fs};

use cubecl::prelude::barrier::Barrier;
use cubecl::prelude::*;
use cubecl::server::Handle;
use cubecl_core as cubecl;
use graphkiln_cubecl_runtime::{GraphkilnDevice, GraphkilnRuntime};

type Client = ComputeClient<GraphkilnRuntime>;

fn client() -> Client {
    GraphkilnRuntime::client(&GraphkilnDevice)
}

fn upload(values: &[u32]) -> Handle {
    client().create_from_slice(u32::as_bytes(values))
}

fn array(handle: &Handle, length: usize) -> ArrayArg<GraphkilnRuntime> {
    unsafe { ArrayArg::from_raw_parts(handle.clone(), length) }
}

fn download(handle: Handle) -> Result<Vec<u32>, String> {
    client().read_one(handle).map(|bytes| u32::from_bytes(&bytes).to_vec()).map_err(|error| error.to_string())
}

/// Another test of this file, in a process of its own, since settings are read once.
fn apart(test: &str) -> Command {
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["--exact", test]);
    command
}

#[cube(launch)]
fn reverse(x: &Array<u32>, y: &mut Array<u32>) {
    for i in 0..x.len() {
        y[i] = x[x.len() - 1 - i];
    }
}

fn reversed(x: &Handle, y: &Handle, length: usize) -> Result<Vec<u32>, String> {
    reverse::launch(&client(), CubeCount::new_single(), CubeDim::new_single(), array(x, length), array(y, length));
    download(y.clone())
}

#[test]
fn an_array_may_be_shorter_than_its_buffer() {
    for (length, expected) in [(4, [4, 3, 2, 1]), (3, [3, 2, 1, 0]), (2, [2, 1, 0, 0])] {
        assert_eq!(reversed(&upload(&[1, 2, 3, 4]), &upload(&[0; 4]), length).unwrap(), expected);
    }
}

#[test]
fn an_input_that_is_also_the_output_is_read_as_it_was() {
    let x = upload(&[1, 2, 3, 4]);
    assert_eq!(reversed(&x, &x, 4).unwrap(), [4, 3, 2, 1]);
}

#[cube(launch)]
fn last_stride(x: &Tensor<u32>, y: &mut Array<u32>) {
    y[0] = (x.rank() * 100 + x.stride(x.rank() - 1)) as u32;
}

#[test]
fn one_kernel_takes_tensors_of_any_rank() {
    for rank in [1, 3, 2] {
        let (x, y) = (upload(&[0]), upload(&[0]));
        let x = unsafe { TensorArg::from_raw_parts(x, vec![rank; rank].into(), vec![1; rank].into()) };
        last_stride::launch(&client(), CubeCount::new_single(), CubeDim::new_single(), x, array(&y, 1));
        assert_eq!(download(y).unwrap(), [rank as u32 * 101]);
    }
}

#[cube(launch, address_type = "u64")]
fn high_product(x: &Array<u64>, y: &mut Array<u64>) {
    y[ABSOLUTE_POS] = (x[ABSOLUTE_POS] as usize).mul_hi(x[ABSOLUTE_POS - 1] as usize) as u64;
}

#[test]
fn wide_addresses() {
    let values = [u64::MAX, u64::MAX - 6, 0x1234_5678_9abc_def0, 1 << 32];
    let (x, y) = (client().create_from_slice(u64::as_bytes(&values)), client().empty(32));
    high_product::launch(&client(), CubeCount::new_single(), CubeDim::new_1d(8), array(&x, 4), array(&y, 4));
    let products = values.windows(2).map(|pair| ((pair[0] as u128 * pair[1] as u128) >> 64) as u64);
    let expected: Vec<u64> = [0].into_iter().chain(products).collect();
    assert_eq!(u64::from_bytes(&client().read_one_unchecked(y)), expected);
}

const FIRST_LINE: u32 = line!();
#[cube(launch_unchecked, debug_symbols)]
fn risky(results: &mut Array<u32>, shared_at: usize, global_at: usize, divisor: u32) {
    let mut tile = SharedMemory::<u32>::new(4usize);
    tile[0] = 12;
    let value = tile[shared_at];
    results[global_at] = value / divisor;
}

fn risk(shared_at: usize, global_at: usize, divisor: u32) -> Result<Vec<u32>, String> {
    let (results, cubes, units) = (upload(&[0; 2]), CubeCount::new_single(), CubeDim::new_single());
    unsafe { risky::launch_unchecked(&client(), cubes, units, array(&results, 2), shared_at, global_at, divisor) };
    download(results)
}

#[test]
fn a_fault_is_an_error_and_the_next_launch_works() {
    let at = |words, line| format!(", {words} tests/runtime.rs:{}", FIRST_LINE + line);
    let (tile, results, line) = match fs::exists("cubecl.toml").unwrap() {
        true => ("`tile`", "`results`", [at("at", 5), at("at or after", 6), at("at", 6)]),
        false => ("shared array 1", "buffer 0", Default::default()),
    };
    for (error, words) in [
        (risk(9, 0, 1), format!("risky: index 9 is outside {tile}, whose extent is 4{}", line[0])),
        (risk(0, 2, 1), format!("risky: index 2 is outside {results}, whose extent is 2{}", line[1])),
        (risk(0, 0, 0), format!("risky: the kernel divided an integer by zero{}", line[2])),
    ] {
        assert!(error.as_ref().unwrap_err().contains(&words), "{error:?} lacks {words:?}");
    }
    assert_eq!(risk(0, 1, 4).unwrap(), [0, 3]);
}

#[test]
fn debug_information_gives_names_and_lines() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("cubecl.toml"), "[compilation]\nlogger = { level = \"full\" }").unwrap();
    let output = apart("a_fault_is_an_error_and_the_next_launch_works").current_dir(&folder).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
}

#[test]
fn a_kernel_on_disk_needs_no_server_unless_it_is_damaged() {
    let folder = tempfile::tempdir().unwrap();
    let cache = ("GRAPHKILN_CUBECL_CACHE", folder.path().to_str().unwrap());
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || listener.incoming().for_each(drop));
    let run = |settings: &[(&str, &str)]| {
        let mut test = apart("an_input_that_is_also_the_output_is_read_as_it_was");
        test.envs(settings.iter().copied()).output().unwrap()
    };
    let offline = [cache, ("GRAPHKILN_URL", &url)];
    let asks_the_server = || String::from_utf8_lossy(&run(&offline).stdout).contains("gave no answer");

    assert!(asks_the_server());
    assert!(run(&[cache]).status.success());
    assert!(run(&offline).status.success());
    let library = fs::read_dir(&folder).unwrap().next().unwrap().unwrap().path();
    let mut bytes = fs::read(&library).unwrap();
    bytes[1000] ^= 1;
    fs::write(&library, bytes).unwrap();
    assert!(asks_the_server());
    assert!(run(&[cache]).status.success());
}

/// The first plane fills a tile again and again, and the second adds each filling up, in reverse.
#[cube(launch)]
fn pipeline(x: &Array<u32>, y: &mut Array<u32>, loaders: u32) {
    let mut tile = SharedMemory::<u32>::new(32usize);
    let (full, empty) = (Barrier::shared(loaders, UNIT_POS == 0), Barrier::shared(32u32, UNIT_POS == 0));
    let (lane, turns) = (UNIT_POS_X as usize, x.len() / 32);
    if UNIT_POS_Y == 0 {
        for turn in 0..turns {
            empty.wait_parity((turn as u32 + 1) % 2);
            tile[lane] = x[turn * 32 + lane];
            full.arrive();
        }
    } else {
        let mut total = 0u32;
        for turn in 0..turns {
            full.wait_parity(turn as u32 % 2);
            total = total * 3 + tile[31 - lane] + plane_sum(tile[lane]);
            empty.arrive();
        }
        y[lane] = total;
    }
}

#[test]
fn planes_hand_tiles_to_each_other() {
    let values: Vec<u32> = (0..160).map(|n| n * n % 101).collect();
    let run = |loaders| {
        let (x, y, units) = (upload(&values), upload(&[0; 32]), CubeDim::new_2d(32, 2));
        pipeline::launch(&client(), CubeCount::new_single(), units, array(&x, 160), array(&y, 32), loaders);
        download(y)
    };
    let total =
        |lane: usize| values.chunks(32).fold(0, |sum, tile| sum * 3 + tile[31 - lane] + tile.iter().sum::<u32>());
    assert_eq!(run(32).unwrap(), (0..32).map(total).collect::<Vec<_>>());
    assert!(run(33).unwrap_err().contains("reached a barrier, and others did not"));
}

/// Each half of the cube has its own wait. Unit 0 divides by zero for an index, and leaves what it reads unused.
#[cube(launch)]
fn two_roles(x: &Array<u32>, y: &mut Array<u32>) {
    let mut tile = SharedMemory::<u32>::new(4usize);
    let (filled, unit) = (Barrier::shared(CUBE_DIM, UNIT_POS == 0), UNIT_POS as usize);
    if unit >= 4 {
        filled.arrive_and_wait();
        y[unit - 4] = tile[unit - 4];
    } else {
        tile[unit] = select(unit > 0, x[3 / unit], 9);
        filled.arrive_and_wait();
    }
}

#[test]
fn units_may_wait_on_either_side_of_a_branch() {
    let (x, y) = (upload(&[1, 2, 3, 4]), upload(&[0; 4]));
    two_roles::launch(&client(), CubeCount::new_single(), CubeDim::new_1d(8), array(&x, 4), array(&y, 4));
    assert_eq!(download(y).unwrap(), [9, 4, 2, 2]);
}

/// Unit 0 has all the arrivals in at once, but the bytes come only after a second barrier.
#[cube(launch)]
fn late_copy(x: &Array<u32>, y: &mut Array<u32>) {
    let mut tile = SharedMemory::<u32>::new(4usize);
    let (copied, asked) = (Barrier::shared(1u32, UNIT_POS == 0), Barrier::shared(2u32, UNIT_POS == 0));
    if UNIT_POS == 0 {
        let token = copied.arrive_and_expect_tx(1u32, 16u32);
        asked.arrive();
        copied.wait(token);
        tile[0] += tile[3];
    } else if UNIT_POS == 1 {
        asked.arrive_and_wait();
        copied.memcpy_async_tx(&x.to_slice(), &mut tile.to_slice_mut());
    }
    sync_cube();
    y[UNIT_POS as usize] = tile[UNIT_POS as usize];
}

#[test]
fn a_phase_lasts_until_its_bytes_have_come() {
    let (x, y) = (upload(&[1, 2, 3, 4]), upload(&[0; 4]));
    late_copy::launch(&client(), CubeCount::new_single(), CubeDim::new_1d(4), array(&x, 4), array(&y, 4));
    assert_eq!(download(y).unwrap(), [5, 2, 3, 4]);
}

/// Unit 0 announces the second copy's bytes before unit 1 has seen that the first has come.
#[cube(launch)]
fn early_notice(x: &Array<u32>, y: &mut Array<u32>) {
    let mut tile = SharedMemory::<u32>::new(1usize);
    let (full, empty) = (Barrier::shared(1u32, UNIT_POS == 0), Barrier::shared(1u32, UNIT_POS == 0));
    for turn in 0..2usize {
        if UNIT_POS == 0 {
            full.expect_tx(4u32);
            empty.wait_parity((turn as u32 + 1) % 2);
            full.memcpy_async_tx(&x.slice(turn, turn + 1), &mut tile.to_slice_mut());
            full.arrive();
        } else {
            full.wait_parity(turn as u32);
            y[turn] = tile[0];
            empty.arrive();
        }
    }
}

#[test]
fn a_phase_stays_over_when_the_next_expects_bytes() {
    let (x, y) = (upload(&[7, 8]), upload(&[0; 2]));
    early_notice::launch(&client(), CubeCount::new_single(), CubeDim::new_1d(2), array(&x, 2), array(&y, 2));
    assert_eq!(download(y).unwrap(), [7, 8]);
}

/// Another unit waits in each turn, and has a plane operation to itself.
#[cube(launch)]
fn one_waits(y: &mut Array<u32>, turns: u32) {
    let (barrier, mut total) = (Barrier::shared(1u32, UNIT_POS == 0), 0u32);
    for turn in 0..turns {
        total += plane_sum(1u32);
        if UNIT_POS == turn {
            barrier.arrive_and_wait();
            total += 1000 * plane_sum(1u32);
        }
    }
    y[UNIT_POS as usize] = total + plane_sum(1u32);
}

#[test]
fn a_plane_joins_again_after_a_wait_that_split_it() {
    let y = upload(&[0; 32]);
    one_waits::launch(&client(), CubeCount::new_single(), CubeDim::new_1d(32), array(&y, 32), 2);
    assert_eq!(download(y).unwrap(), [[1096; 2].as_slice(), &[96; 30]].concat());
}

/// The units of one plane take turns, and then unit 2 waits for one that is ahead of it.
#[cube(launch)]
fn within_a_plane(y: &mut Array<u32>, turns: u32) {
    let (full, empty) = (Barrier::shared(1u32, UNIT_POS == 0), Barrier::shared(31u32, UNIT_POS == 0));
    let last = Barrier::shared(1u32, UNIT_POS == 0);
    if UNIT_POS == 0 {
        for turn in 0..turns {
            if turn > 0 {
                empty.wait_parity((turn + 1) % 2);
            }
            full.arrive();
        }
    } else {
        for turn in 0..turns {
            full.wait_parity(turn % 2);
            empty.arrive();
        }
    }
    if UNIT_POS == 2 {
        last.wait_parity(0u32);
    }
    if UNIT_POS == 3 {
        last.arrive();
    }
    y[UNIT_POS as usize] = plane_sum(1u32);
}

#[test]
fn units_of_a_plane_may_wait_for_each_other() {
    let y = upload(&[0; 32]);
    within_a_plane::launch(&client(), CubeCount::new_single(), CubeDim::new_1d(32), array(&y, 32), 3);
    assert_eq!(download(y).unwrap(), [32; 32]);
}
