-- Checks every answer against the file named after `--`, and ends wrk's output with a line of JSON.

local threads = {}

function setup(thread)
  table.insert(threads, thread)
end

function init(args)
  expected = assert(io.open(args[#args], "rb")):read("*a")
  wrong = 0
end

function response(status, _, body)
  if status ~= 200 or body ~= expected then
    wrong = wrong + 1
  end
end

function done(summary, latency)
  local total_wrong = 0
  for _, thread in ipairs(threads) do
    total_wrong = total_wrong + thread:get("wrong")
  end
  local errors = summary.errors
  print(string.format(
    '{"requests":%d,"seconds":%f,"p99_ms":%f,"wrong":%d,"socket_errors":%d}',
    summary.requests,
    summary.duration / 1e6,
    latency:percentile(99) / 1e3,
    total_wrong,
    errors.connect + errors.read + errors.write + errors.timeout
  ))
end
