// Commits a batch in a process that cannot load the package for large values' checksums.
import { randomBytes } from 'node:crypto';
import Module from 'node:module';
import { open } from 'settledb';

const { require } = Module.prototype;
Module.prototype.require = function (name) {
  return require.call(this, name === '@node-rs/crc32' ? './no-such-build' : name);
};
const bucket = await open(process.argv[2]);
const docs = bucket.defaultCollection();
const batch = bucket.batch().insert(docs, 'small', 1).insert(docs, 'large', randomBytes(5000));
const { code } = await batch.commit().catch((error) => error);
await docs.insert('later', 1);
console.log(code, bucket.stats().documents);
await bucket.close();
