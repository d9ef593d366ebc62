-- Posts one body over and over, then prints the run's figures as a line of JSON.
-- Arguments: the file that holds the body, and optionally one that every reply must equal.

local function read_file(path)
    local file = assert(io.open(path, "rb"))
    local content = file:read("*a")
    file:close()
    return content
end

local threads = {}

function setup(thread)
    table.insert(threads, thread)
end

function init(args)
    wrk.method = "POST"
    wrk.body = read_file(args[1])
    wrong_replies = 0
    if args[2] then
        local expected = read_file(args[2])
        function response(status, _, body)
            if status ~= 200 or body ~= expected then
                wrong_replies = wrong_replies + 1
            end
        end
    end
end

function done(summary, latency)
    local errors = summary.errors
    local failures = errors.connect + errors.read + errors.write + errors.status + errors.timeout
    for _, thread in ipairs(threads) do
        failures = failures + thread:get("wrong_replies")
    end
    print(string.format(
        '{"requests": %d, "duration_us": %d, "median_us": %d, "p99_us": %d, "failures": %d}',
        summary.requests, summary.duration, latency:percentile(50), latency:percentile(99),
        failures))
end
