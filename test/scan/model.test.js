// Scans against a map, while keys come, go and expire, and the store compacts and reopens.
import { setImmediate } from 'node:timers/promises';
import { DurabilityLevel } from 'settledb';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { inRig } from '../support/rigged.js';
import { awkwardKey, byBytes, SHORT_LOG, randomSelection } from '../support/scan-model.js';
import { seeded } from '../support/seeded.js';

const SEEDS = Number(process.env.SCAN_SEEDS ?? 3);
const ROUNDS = 24;
const LIFE_SECONDS = 1000;

class Trial {
  /** Key to `{ content, expires }`. */
  model = new Map();
  /** The model's keys in order. */
  keys = [];
  writes = 0;
  compared = 0;
  /** Until a document has one, a scan for ids goes by the index alone. */
  hasExpiry = false;

  constructor(rig, random) {
    this.rig = rig;
    this.random = random;
  }

  put(key, entry) {
    if (!this.model.has(key)) this.keys.splice(this.countBefore(key), 0, key);
    this.model.set(key, entry);
  }

  drop(key) {
    this.model.delete(key);
    this.keys.splice(this.countBefore(key), 1);
  }

  countBefore(key) {
    let low = 0;
    for (let high = this.keys.length; low < high;) {
      const middle = (low + high) >> 1;
      if (byBytes(this.keys[middle], key) < 0) low = middle + 1;
      else high = middle;
    }
    return low;
  }

  write(removalsInTen, near) {
    const { random, rig, keys } = this;
    const place = near === undefined ? random.below(keys.length) : this.countBefore(near);
    const known = keys[place + random.below(3) - 1];
    if (known !== undefined && random.below(10) < removalsInTen) {
      this.drop(known);
      return rig.docs.remove(known, { waitIfBusy: true });
    }
    const key = (random.below(5) === 0 && known) || awkwardKey(random);
    const [content, expires] = [++this.writes, this.hasExpiry && random.below(8) === 0];
    this.put(key, { content, expires });
    const durabilityLevel = random.below(50) === 0 ? DurabilityLevel.PersistToMajority : undefined;
    const options = { expiry: expires ? LIFE_SECONDS : 0, durabilityLevel, waitIfBusy: true };
    return rig.docs.upsert(key, content, options);
  }

  expire() {
    this.rig.aheadSeconds += 2 * LIFE_SECONDS;
    for (const [key, { expires }] of this.model) if (expires) this.drop(key);
  }

  /** Each step must give the key that follows the last one at that moment. */
  async scan() {
    const { random, keys } = this;
    const { type, selects } = randomSelection(random);
    const [reverse, idsOnly, writes] = [0, 0, 0].map(() => random.below(2) === 0);
    const limit = writes ? 1 + random.below(40) : undefined;
    const following = (last) => {
      const step = reverse ? -1 : 1;
      let index = reverse ? keys.length - 1 : 0;
      if (last !== undefined) index = this.countBefore(last) - (reverse ? 1 : 0);
      while (index in keys && (keys[index] === last || !selects(keys[index]))) index += step;
      return keys[index];
    };
    let last;
    let count = 0;
    for await (const { id, content } of this.rig.docs.scan(type, { reverse, idsOnly, limit })) {
      assert.is(id, following(last));
      assert.is(content, idsOnly ? undefined : this.model.get(id).content);
      last = id;
      count++;
      if (writes) await this.write(5, id);
      if (random.below(500) === 0) await setImmediate(this.expire());
    }
    if (count !== limit) assert.is(following(last), undefined);
    assert.ok(count <= (limit ?? Infinity));
    this.compared += count;
  }
}

for (let seed = 0; seed < SEEDS; seed++) {
  const options = seed % 3 === 2 ? { vbuckets: 4, cacheBytes: 0 } : SHORT_LOG;
  test(`scans agree with the model, seed ${seed}`, () =>
    inRig(options, async (rig) => {
      const random = seeded(seed);
      const trial = new Trial(rig, random);
      for (let round = 0; round < ROUNDS; round++) {
        trial.hasExpiry = round >= ROUNDS / 2;
        const removalsInTen = round % 12 < 8 ? 1 : 9;
        const burst = Array.from({ length: random.below(300) }, () => trial.write(removalsInTen));
        await Promise.all(burst);
        if (random.below(12) === 0) await rig.bucket.compact();
        if (random.below(6) === 0) await rig.reopen(options);
        for (let scans = random.below(4); scans > 0; scans--) await trial.scan();
      }
      await trial.scan();
      await rig.bucket.close();
      assert.ok(trial.compared > 200, `only ${trial.compared} results were compared`);
      assert.equal(rig.errors, []);
    }));
}

test.run();
