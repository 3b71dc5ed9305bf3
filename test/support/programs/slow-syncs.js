// Loaded into a node. After SIGUSR2 a sync of a file takes a second. Beside the node's folder, in
// one of the same name with `.synced`, it keeps each log as a power cut could leave it.
import fs from 'node:fs';
import { dirname } from 'node:path';

const { fdatasync } = fs;
let delayMs = 0;

process.on('SIGUSR2', () => {
  delayMs = 1000;
  console.error('syncs are slow');
});

fs.fdatasync = (fd, callback) => {
  const path = fs.readlinkSync(`/proc/self/fd/${fd}`);
  if (!path.endsWith('.log')) return fdatasync(fd, callback);
  const bytes = fs.readFileSync(path);
  setTimeout(() => {
    const kept = path.replace('/shard-', '.synced/shard-');
    fs.mkdirSync(dirname(kept), { recursive: true });
    fs.writeFileSync(`${kept}.tmp`, bytes);
    fs.renameSync(`${kept}.tmp`, kept);
    fdatasync(fd, callback);
  }, delayMs);
};
