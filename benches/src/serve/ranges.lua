-- A script for wrk that asks for random aligned ranges. Its arguments: the file's size, and a range's length.
local requests, threads = {}, 0

function setup(thread)
  threads = threads + 1
  thread:set("seed", threads)
end

-- Requests are made ahead of time, since wrk shares the server's cores.
function init(args)
  local size, length = tonumber(args[1]), tonumber(args[2])
  math.randomseed(seed)
  for index = 1, 8192 do
    local start = math.random(0, size / length - 1) * length
    requests[index] = wrk.format(nil, nil, { Range = string.format("bytes=%d-%d", start, start + length - 1) })
  end
end

function request()
  return requests[math.random(#requests)]
end

function done(summary, latency)
  local errors = summary.errors
  local failed = errors.connect + errors.read + errors.write + errors.status + errors.timeout
  print(string.format("[%d, %d, %d, %d]", summary.requests, summary.bytes, summary.duration, failed))
end
