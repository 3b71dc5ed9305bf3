// Opens a store whose compaction would take minutes, waits until that is copying, and never closes.
import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { open } from 'settledb';

const [dir] = process.argv.slice(2);
const bucket = await open(dir, { compactionBytesPerSecond: 1024 });
// Any errand, even one that is called off, has the store look for work at its end.
const abort = new AbortController();
const call = bucket.backup(`${dir}-backup`, { signal: abort.signal });
abort.abort();
await call.catch(() => {});
const segments = () => readdirSync(join(dir, 'segments')).filter((name) => name.endsWith('.seg'));
while (segments().length < 2) await sleep(5);
console.log(bucket.stats().compaction.running ? 'compacting' : 'not compacting');
