-- KEYS: the partition's progress, then each table that changes.
-- ARGV: epoch, commit number, then for each table: its counts of drops and puts, the fields to drop,
--       and the fields and values to put.
local progress = redis.call('HMGET', KEYS[1], 'epoch', 'commits')
local number, made = tonumber(ARGV[2]), tonumber(progress[2] or 0)
if progress[1] ~= ARGV[1] then return 0 end
if made == number then return 1 end  -- a retry of a commit that went through
if made ~= number - 1 then return 0 end

local function in_parts(command, key, first, count)
  for from = first, first + count - 1, 2000 do  -- unpack fails near 8,000 values
    redis.call(command, key, unpack(ARGV, from, math.min(from + 1999, first + count - 1)))
  end
  return first + count
end

-- Redis refuses a script for lack of memory only at its first write, so let that be one that it can refuse.
redis.call('HSET', KEYS[1], 'commits', ARGV[2])
local at = 3
for key = 2, #KEYS do
  local drops, puts = tonumber(ARGV[at]), tonumber(ARGV[at + 1])
  at = in_parts('HSET', KEYS[key], in_parts('HDEL', KEYS[key], at + 2, drops), 2 * puts)
end
return 1
