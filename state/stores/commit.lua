-- Makes a commit, or one part of it. The parts of a large commit run together in one transaction.
-- KEYS: the partition's progress, then the table of each write.
-- ARGV: the epoch, the commit's number, 1 if more parts follow and else 0,
--       then for each write: HDEL or HSET, its count of arguments, and those arguments.
local progress = redis.call('HMGET', KEYS[1], 'epoch', 'commits')
local number = tonumber(ARGV[2])
local made = tonumber(progress[2] or 0)
if progress[1] ~= ARGV[1] then return 0 end
if made == number then return 1 end  -- a retry of a commit that went through
if made ~= number - 1 then return 0 end

-- Only the last part counts the commit, so every part passes or fails the checks above alike.
-- Redis refuses a script for lack of memory only at its first write, so let that be one that it can refuse.
redis.call('HSET', KEYS[1], 'commits', ARGV[3] == '1' and made or ARGV[2])
local at = 4
for key = 2, #KEYS do
  local last = at + 1 + tonumber(ARGV[at + 1])
  redis.call(ARGV[at], KEYS[key], unpack(ARGV, at + 2, last))
  at = last + 1
end
return 1
