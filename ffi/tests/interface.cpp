// Every part of the C++ interface, on the device named by argv[1]. It writes a file in the working
// folder.
#include <algorithm>
#include <atomic>
#include <cmath>
#include <thread>

#include "check.hpp"

static bool near(const Floats& got, const Floats& want) {
  bool all = got.size() == want.size();
  for (size_t at = 0; all && at < got.size(); ++at) all = std::fabs(got[at] - want[at]) < 1e-5f;
  return all;
}

template <class... T>
constexpr bool move_only = ((std::is_nothrow_move_constructible_v<T> &&
                             !std::is_copy_constructible_v<T>)&&...);
static_assert(move_only<Device, Stream, Buffer<int>, Set<int>, Map<int, int>, Index<int>, JoinTable,
                        Matches, Plan>);
static_assert(!std::is_convertible_v<const Bytes&, Flags> && !std::is_convertible_v<Bytes, Flags>);
static_assert(!std::is_convertible_v<const Floats&, TensorMut> &&
              !std::is_convertible_v<Floats&, RowsOf<int>>);

static void owners_outlive_their_device(const std::string& name) {
  auto device = std::make_optional<Device>(name);
  bool listed = false;
  for (const DeviceInfo& info : devices())
    listed |= info.name == device->info().name && info.reason.empty();
  HOLDS(listed);
  auto stream = std::make_optional<Stream>(*device);
  stream->set_scratch_cap(1 << 20);
  HOLDS(stream->scratch_usage().cap == 1 << 20);
  HOLDS(device->scratch_usage().cap == HASHACCEL_NO_SCRATCH_CAP);
  Set<uint32_t> set(*stream, TableOptions().capacity(2).fixed().seed(0).load(0.5));
  const Buffer<uint32_t> keys(*device, Words{4, 4, 5, 6});
  Buffer<uint8_t> refused(*stream, 4);
  device.reset(), stream.reset();

  HOLDS(set.reserve_scratch(4, HASHACCEL_SCRATCH_COLUMNS) >= 16);
  set.insert(Span(keys).subspan(0, 3), RowOutputs().refused(Span(refused).subspan(1, 3)));
  HOLDS(refused.to_vector() == Bytes{0, 0, 0, 0});
  set.insert(keys, RowOutputs().refused(refused));
  THROWS(HASHACCEL_TABLE_FULL, "reserve", refused.to_vector());
  HOLDS(refused.to_vector() == Bytes{0, 0, 0, 1});
  set.reserve(3);
  HOLDS(set.insert({keys, refused}) == Bytes{0, 0, 0, 1});
  HOLDS(set.erase(Words{4, 5, 4}) == Bytes{1, 1, 0} && set.keys() == Words{6});
  HOLDS(set.contains(keys) == Bytes{0, 0, 0, 1} && set.probe_lengths().max == 1);
  set.clear();
  HOLDS(set.size() == 0 && set.keys().empty());
  THROWS(HASHACCEL_INVALID_ARGUMENT, "subspan", Span(keys).subspan(3, 2));
  THROWS(HASHACCEL_UNAVAILABLE, "tpu", Device("tpu"));
}

static void maps_reduce_and_are_saved(const Device& device) {
  Map<int16_t, double> map(device, TableOptions().capacity(77).fixed());
  const vector<int16_t> keys{1, 2, 1};
  const Bytes bits{0b1010};
  Bytes won(3);
  vector<double> values(3);
  HOLDS(map.insert(keys, vector{1.0, 2.0, 4.0}, OnDuplicate::sum) == Bytes{1, 1, 0});
  map.insert({keys, RowMask::bitmap(bits, 1)}, vector{4.0, 0.0, 3.0},
             decltype(map)::Outputs().won(won), OnDuplicate::min);
  HOLDS(won == Bytes{0, 0, 1} && map.find(keys).first == vector{3.0, 2.0, 3.0});
  map.erase(vector<int16_t>{2});
  map.find(keys, RowOutputs<double>().values(values).on(Stream(device)), -1.0);
  HOLDS(values == vector{3.0, -1.0, 3.0});

  map.save("map.safetensors");
  const auto loaded = Map<int16_t, double>::load(device, "map.safetensors");
  HOLDS(loaded.items() == map.items() && loaded.info().capacity == 77 &&
        loaded.info().flags == HASHACCEL_TABLE_FIXED);
  HOLDS(Map<int16_t, double>::load(device, "map.safetensors", TableOptions()).info().capacity == 1);
  THROWS(HASHACCEL_INVALID_ARGUMENT, "Map<i16, f64>",
         Map<int16_t, int64_t>::load(device, "map.safetensors"));
  HOLDS(std::remove("map.safetensors") == 0);

  Map<int16_t, uint32_t> counts(device);
  counts.count(keys);
  HOLDS(counts.find(keys).first == Words{2, 1, 2});
}

static void an_export_is_whole_while_another_thread_changes_the_table(const Device& device) {
  Set<uint32_t> set(device);
  set.insert(Words{1});
  std::atomic<bool> is_done{false};
  std::thread other([&] {
    for (int round = 0; round < 20000; ++round) set.insert(Words{2, 3}), set.erase(Words{2, 3});
    is_done = true;
  });
  while (!is_done) {
    Words keys = set.keys();
    std::sort(keys.begin(), keys.end());
    HOLDS(keys == Words{1} || keys == Words{1, 2, 3});
  }
  other.join();
}

static void an_index_takes_columns(const Device& device) {
  using Cell = std::array<int32_t, 2>;
  Index<Cell> index(device);
  const int32_t x[] = {1, 2, 1}, y[] = {5, 5, 5};
  HOLDS(index.insert(Columns().add(x).add(y)).first == Longs{0, 1, 0});
  HOLDS(index.info().key_dtype == HASHACCEL_I32 && index.find(vector{Cell{2, 5}}) == Longs{1});
  index.erase(vector{Cell{1, 5}});
  HOLDS(index.keys().first == vector{Cell{}, Cell{2, 5}} && index.keys().second == Bytes{0, 1});
  vector<int32_t> ids(3);
  index.find(Columns().add(x).add(y), RowOutputs().ids(ids), 9);
  HOLDS(ids == vector{9, 1, 9});
}

static void rows_are_grouped_joined_and_given_slots(const Device& device) {
  const std::string keys = "abacb";
  const Bytes valid{1, 1, 1, 0, 1};
  const Groups groups = group(device, {keys, valid}), shards = partition(device, {keys, valid}, 4);
  HOLDS(groups.offsets == Longs{0, 2, 4} && groups.rows == Longs{0, 2, 1, 4});
  HOLDS(shards.offsets == Longs{0, 0, 2, 2, 4} && shards.rows == Longs{1, 4, 0, 2});

  const Matches matches =
      join(device, std::string("cxb"), Columns().add(keys, valid), JoinKind::left);
  HOLDS(matches.pairs() == std::pair(Longs{0, 1, 2, 2}, Longs{-1, -1, 1, 4}));
  vector<int32_t> narrow(1);
  Longs wide(1);
  matches.write(Stream(device), 3, {}, narrow);
  HOLDS(narrow[0] == 4);
  THROWS(HASHACCEL_INVALID_ARGUMENT, "mix", matches.write(0, wide, narrow));
  const Columns nullable = Columns().add(keys, valid);
  HOLDS(JoinTable(device, nullable, HASHACCEL_JOIN_NULLS_EQUAL).probe(nullable).size() == 9);

  Words fill{1, 0}, occupancy{1, 0}, start{0, 0, 0}, step{1, 1, 1}, active{0, 1, 1}, bucket(3),
      slot(3), placed(3);
  SlotReservation(2, fill, start, step)
      .occupancy(occupancy)
      .active(active)
      .max_probes(1)
      .run(device, bucket, slot, placed);
  HOLDS(fill == Words{2, 0} && occupancy == Words{3, 0} && slot == Words{0, 1, 0} &&
        placed == Words{0, 1, 0});
  std::vector<uint8_t> wanted{1, 0, 1}, got(3);
  SlotReservation(1, fill = {0, 1}, start, step).active(wanted).run(device, bucket, slot, got);
  HOLDS(got == std::vector<uint8_t>{1, 0, 0});
  SlotReservation(2, fill = {0, 0}, start, step).active({}).run(device, {}, slot, {});
  HOLDS(slot == Words{0, 1, 0});
}

// Q and K are zeros, so each row is the mean of the values that it keeps.
static void each_part_of_a_mask_reaches_the_library(const Device& device) {
  const Floats zeros(4), v{1, 2, 4, 8}, bias{3, 0, 2, 1};
  const Tensor q(Span<const float>(zeros.data(), 2), {2, 1}), k(zeros, {4, 1});
  const auto means = [&](const Mask& mask) {
    Floats out(2);
    Attention(q, k, {v, {4, 1}}).mask(mask).forward(device, TensorMut(out, {2, 1}));
    return out;
  };
  HOLDS(near(means(Mask().causal().top_left()), {1, 1.5f}));
  HOLDS(near(means(Mask().window(1, 0).bottom_right()), {3, 6}));
  HOLDS(near(means(Mask().window(0, {}).offset(2)), {6, 8}));
  HOLDS(near(means(Mask().causal().offsets(Longs{-1})), {0, 1}));
  HOLDS(near(means(Mask().q_lengths(Longs{1}).kv_lengths(Longs{2})), {1.5f, 0}));
  HOLDS(near(means(Mask().packed_queries(Longs{0, 1, 2}, 1).packed_keys(Longs{0, 2, 4}, 2)),
             {1.5f, 6}));
  HOLDS(near(means(Mask().segments(Longs{1, 0}, Longs{0, 1, 1, -1})), {3, 1}));
  HOLDS(near(means(Mask().spans(Longs{0, 1, 2, 2}, Longs{1, 2, 2, 2})), {1, 2}));
  HOLDS(near(means(Mask().keep(Bytes{0, 0, 1, 1})), {6, 6}));
  HOLDS(near(means(Mask().keep_bits(Bytes{0b100}).key_starts(Longs{1})), {4.5f, 4.5f}));
  HOLDS(near(means(Mask().blocks({Bytes{1, 0, 0, 1}, {2, 2}}, 1, 2)), {1.5f, 6}));
  HOLDS(near(means(Mask().top_k(2, bias)), {2.5f, 2.5f}));
  THROWS(HASHACCEL_INVALID_ARGUMENT, "needs an offset", means(Mask().causal()));
}

static void attention_is_planned_merged_and_differentiated(const Device& device) {
  const Floats one{1}, k{0, 0}, v{1, 4}, bias{0, std::log(2.f)};
  const Tensor q(one, {1, 1});
  Floats out(1), stats(2), other(1), other_stats(2), dv(2), dbias(2);
  const Attended attended({out, {1, 1}}, stats), part({other, {1, 1}}, other_stats);

  Plan plan(device, Mask().kv_lengths(Longs{1}), PlanOptions(1, 1, 1, 2).max_keys(8));
  plan.update(Mask().kv_lengths(Longs{2}), {1, 1, 1, 2});
  uint8_t tile = HASHACCEL_TILE_EMPTY;
  plan.tiles(0, 0, &tile, 1);
  HOLDS(tile == HASHACCEL_TILE_FULL && plan.info().full_tiles == 1);
  const auto attention =
      Attention(q, {k, {2, 1}}, {v, {2, 1}}).plan(plan).bias(bias).deterministic();
  const AttentionPath path = attention.path(device);
  HOLDS(path.name != "unknown" && !path.reason.empty());
  HOLDS(attention.backward_path(device, q).name == path.name);
  attention.forward(device, attended);
  const Floats kept_out = out, kept_stats = stats;
  attention.backward(device, {{kept_out, {1, 1}}, kept_stats},
                     Gradients(q).dv({dv, {2, 1}}).dbias(dbias));
  HOLDS(near(out, {3}) && near(dv, {1 / 3.f, 2 / 3.f}) && near(dbias, {-2 / 3.f, 2 / 3.f}));

  // The reversed V's first page holds 4, and shares its weight with a sink.
  const Tensor pages = Tensor(v, {2, 1, 1, 1}).strided({-1, 0, 0, 0}, 1);
  Attention(q, {k, {2, 1, 1, 1}}, pages)
      .paged(Longs{0})
      .sinks(Floats{0})
      .scale(0)
      .softcap(1)
      .forward(device, part);
  merge(device, attended, part, attended);
  HOLDS(near(other, {2}) && near(out, {(3 * 3 + 2 * 2) / 5.f}));
  Attention(q, {k, {2, 1}}, {v, {2, 1}})
      .mask(Mask().top_left())
      .alibi(Floats{std::log(2.f)})
      .forward(device, part);
  HOLDS(near(other, {2}));
}

static void borrowed_memory_is_used_in_place(const Device& device) {
  Buffer<uint32_t> owner(device, Words{1, 2, 3});
  const auto second = reinterpret_cast<uint32_t*>(owner.address() + 4);
  Buffer<uint32_t>::wrap(device, second, 2).write(1, Words{9}.data(), 1);
  HOLDS(owner.to_vector() == Words{1, 2, 9});
  const auto none = detail::sized<hashaccel_vulkan_device>();
  THROWS(HASHACCEL_INVALID_ARGUMENT, "instance is null", vulkan_requirements(none));
  THROWS(HASHACCEL_INVALID_ARGUMENT, "instance is null", Device::wrap_vulkan(none));
  THROWS(HASHACCEL_INVALID_ARGUMENT, "VkBuffer is null",
         Buffer<int>::wrap_vulkan(device, nullptr, 0, 1));
  if (device.info().name.rfind("cuda", 0) == 0) return Stream::wrap_cuda(device, nullptr).wait();
  THROWS(HASHACCEL_UNSUPPORTED, device.info().name.c_str(), Stream::wrap_cuda(device, nullptr));
}

static void scratch_is_sized_and_reserved(const Device& device) {
  const Stream stream(device);
  const auto held = [&] { return stream.scratch_usage().peak; };
  const uint64_t bytes = stream.reserve_scratch(Work::group(3, 4), HASHACCEL_SCRATCH_SIZE_ONLY);
  HOLDS(bytes > 0 && held() == 0 && stream.reserve_scratch(Work::group(3, 4)) == bytes);
  HOLDS(group(stream, Words{7, 3, 7}).rows == Longs{0, 2, 1} && held() == bytes);
  const auto size = [&](const Work& work) {
    return stream.reserve_scratch(work, HASHACCEL_SCRATCH_SIZE_ONLY);
  };
  HOLDS(size(Work::partition(99, 4, 3).ids()) < size(Work::partition(99, 4, 3).ids().columns()));
  HOLDS(size(Work::join(99, 9, 4).columns()) < size(Work::join(99, 9, 4).nulls()));
  HOLDS(size(Work::slots(9, 4, 2)) > 0);
  THROWS(HASHACCEL_INVALID_ARGUMENT, "buckets is 3", size(Work::slots(9, 3, 2)));

  Floats ones{1, 1}, dq{5, 5};
  const Tensor x(ones, {2, 1});
  const Attention attention(x, x, x);
  HOLDS(attention.reserve_scratch(stream, HASHACCEL_SCRATCH_SIZE_ONLY) > 0 && held() == bytes);
  const uint64_t backward =
      attention.reserve_backward_scratch(stream, Gradients(x).dq({dq, {2, 1}}));
  HOLDS(backward > 0 && held() >= backward && dq == Floats{5, 5});
}

int main(int argc, char** argv) {
  HOLDS(argc == 2);
  owners_outlive_their_device(argv[1]);
  const Device device(argv[1]);
  maps_reduce_and_are_saved(device);
  borrowed_memory_is_used_in_place(device);
  if (device.info().name == "cpu:0")
    an_export_is_whole_while_another_thread_changes_the_table(device);
  an_index_takes_columns(device);
  rows_are_grouped_joined_and_given_slots(device);
  each_part_of_a_mask_reaches_the_library(device);
  attention_is_planned_merged_and_differentiated(device);
  scratch_is_sized_and_reserved(device);
  std::puts("all right");
}
