// Opens a store in a process that takes itself for another platform, and prints what happened.
import { randomBytes } from 'node:crypto';
import fs from 'node:fs';

const [dir, disguise] = process.argv.slice(2);
if (disguise === 'alpine') {
  const { existsSync } = fs;
  fs.existsSync = (path) => path === '/etc/alpine-release' || existsSync(path);
} else {
  Object.defineProperty(process, 'platform', { value: disguise });
}
const { open } = await import('settledb');
try {
  const bucket = await open(dir);
  await bucket.defaultCollection().upsert('a', 'x'.repeat(5000));
  await bucket.defaultCollection().upsert('b', randomBytes(5000));
  await bucket.close();
  console.log('opened');
} catch (error) {
  console.log(`${error.code}: ${error.message}`);
}
