import { crc32 } from 'node:zlib';
import fc from 'fast-check';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { checksum } from '../../dist/format/checksum.js';

test("the checksum is zlib's CRC-32 at every length, offset and salt", () => {
  const bytes = fc
    .uint8Array({ minLength: 320, maxLength: 320 })
    .map((array) => Buffer.from(array));
  const salts = fc.integer({ min: 0, max: 2 ** 32 - 1 });
  const agrees = (buffer, start, salt) => {
    for (let end = start; end <= buffer.length; end++) {
      assert.is(checksum(buffer, start, end, salt), crc32(buffer.subarray(start, end), salt));
    }
  };
  fc.assert(fc.property(bytes, fc.nat(16), salts, agrees), { seed: 1, numRuns: 30 });
});

test.run();
