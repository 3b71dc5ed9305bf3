import {
  Datatype,
  DeltaInvalidError,
  EncodingFailureError,
  InvalidArgumentError,
  RawJsonTranscoder,
  ValueTooLargeError,
} from 'settledb';
import { suite } from 'uvu';
import * as assert from 'uvu/assert';
import { checkpoint, noise, range } from '../support/store.js';
import {
  contentOf,
  DURABLE,
  onTimedStore,
  refused,
  START,
  stateOf,
} from '../support/timed-store.js';

const test = suite('counters, append, prepend and compression');

const MAX = 2n ** 64n - 1n;
const BODY_BYTES_MAX = 20 << 20;

for (const name of ['increment', 'decrement']) {
  test(
    `${name} creates a counter at its initial value, without the delta`,
    onTimedStore(async ({ docs }) => {
      const made = await docs.binary()[name]('a', 3, { initial: 0, expiry: 60 });
      assert.equal([made.value, made.exactValue, made.created], [0, 0n, true]);
      const { cas, rev, seqno } = made;
      const stored = { content: 0, flags: 0, datatype: Datatype.Json, expiryTime: START + 60 };
      assert.equal(await stateOf(docs, 'a'), { ...stored, cas, rev, seqno });
    }),
  );

  test(
    `${name} refuses a delta or an initial value that is not an unsigned 64-bit integer`,
    onTimedStore(async ({ docs }) => {
      for (const bad of [-1, -1n, 1.5, NaN, 2 ** 53, MAX + 1n, '1', null]) {
        await refused(docs.binary()[name]('a', bad, { initial: 1 }), InvalidArgumentError, 'delta');
        await refused(
          docs.binary()[name]('a', 1, { initial: bad }),
          InvalidArgumentError,
          'initial',
        );
      }
      await refused(docs.binary()[name]('a'), InvalidArgumentError, 'delta');
      assert.is(await stateOf(docs, 'a'), undefined);
    }),
  );
}

test(
  'a counter is exact to 64 bits, wraps upward and stops at zero',
  onTimedStore(async ({ docs }) => {
    for (const [before, name, delta, after] of [
      [5n, 'increment', 0, 5n],
      [2n ** 53n, 'increment', 1, 2n ** 53n + 1n],
      [MAX - 1n, 'increment', 1, MAX],
      [MAX, 'increment', 1, 0n],
      [MAX, 'increment', MAX, MAX - 1n],
      [MAX, 'decrement', 1n, MAX - 1n],
      [10n, 'decrement', 1, 9n],
      [5n, 'decrement', 5, 0n],
      [5n, 'decrement', MAX, 0n],
    ]) {
      await docs.upsert('a', `${before}`);
      const { value, exactValue } = await docs.binary()[name]('a', delta, { initial: 77 });
      assert.equal([value, exactValue], [Number(after), after]);
      assert.is(await contentOf(docs, 'a'), `${after}`);
    }
  }),
);

test(
  "a counter's result can be sent as JSON",
  onTimedStore(async ({ docs }) => {
    const result = await docs.binary().increment('a', 1, { initial: 7 });
    const sent = JSON.parse(JSON.stringify(result));
    assert.equal([sent.value, sent.cas], [7, result.cas]);
  }),
);

test(
  'a counter is decimal digits, with spaces and a plus sign allowed',
  onTimedStore(async ({ docs }) => {
    for (const text of ['7', ' \t\r\n7', '+7', '007', `${'0'.repeat(30)}7`, '7\n']) {
      await docs.upsert('a', text);
      assert.is((await docs.binary().increment('a', 1)).value, 8, text);
      assert.is(await contentOf(docs, 'a'), '8');
    }
    const others = ['', ' ', '+', '+ 7', '-7', '-0', '7.0', '7e1', '0x7', '7a', '"7"', '[7]', '٧'];
    const withMore = ['12 Main Street', '7 8', '7\n8', `7${' '.repeat(2000)}x`];
    for (const text of [
      ...others,
      ...withMore,
      `${MAX + 1n}`,
      '9'.repeat(5000),
      `${' '.repeat(1023)}77x`,
    ]) {
      const { cas } = await docs.upsert('a', text);
      await refused(docs.binary().increment('a', 1, { initial: 1 }), DeltaInvalidError, '"a"');
      await refused(docs.binary().decrement('a', 1), DeltaInvalidError, '"a"');
      assert.is((await docs.get('a')).cas, cas);
    }
  }),
);

for (const [name, options] of [
  ['at once', {}],
  ['durably', { ...DURABLE, waitIfBusy: true }],
]) {
  test(
    `1,000 increments made ${name} give 1,000 different values`,
    onTimedStore(async (store) => {
      const increment = () => store.docs.binary().increment('a', 1, { initial: 1, ...options });
      const results = await Promise.all(range(1000).map(increment));
      assert.equal(
        results.map(({ value }) => value - 1),
        range(1000),
      );
      assert.is(new Set(results.map(({ cas }) => cas)).size, 1000);
      assert.is(await contentOf((await store.reopen()).docs, 'a'), 1000);
    }),
  );
}

test(
  'append and prepend join bytes, and the JSON bit follows the result',
  onTimedStore(async ({ docs }) => {
    for (const [before, name, added, after, datatype] of [
      ['b', 'append', 'é€', 'bé€', Datatype.Raw],
      ['b', 'prepend', Buffer.from('é'), 'éb', Datatype.Raw],
      ['', 'append', '', '', Datatype.Raw],
      ['[1', 'append', ']', '[1]', Datatype.Json],
      ['[1]', 'append', '[2]', '[1][2]', Datatype.Raw],
      [Buffer.from('{}'), 'append', '\n{}', Buffer.from('{}\n{}'), Datatype.Raw],
      [
        Buffer.from([0]),
        'prepend',
        new Uint8Array([9, 255, 9]).subarray(1, 2),
        Buffer.from([255, 0]),
        Datatype.Raw,
      ],
      [12, 'append', '3', 123, Datatype.Json],
      [12, 'prepend', 'x', Buffer.from('x12'), Datatype.Raw],
    ]) {
      await docs.upsert('a', before);
      await docs.binary()[name]('a', added);
      const stored = await docs.get('a');
      assert.equal([stored.content, stored.datatype], [after, datatype]);
    }
  }),
);

for (const name of ['append', 'prepend']) {
  test(
    `${name} refuses a JSON object or array, and anything but text or bytes`,
    onTimedStore(async ({ docs }) => {
      for (const text of ['{"a":1}', '[]', ' \n[1]']) {
        await docs.upsert('a', text, { transcoder: new RawJsonTranscoder() });
        await refused(docs.binary()[name]('a', ' '), InvalidArgumentError, 'mutateIn');
      }
      await docs.upsert('a', 'text');
      for (const bad of [undefined, 1, {}, ['x']]) {
        await refused(docs.binary()[name]('a', bad), InvalidArgumentError, 'a string or a Buffer');
      }
      await refused(docs.binary()[name]('a', '\ud800'), EncodingFailureError, 'surrogate');
      assert.is(await contentOf(docs, 'a'), 'text');
    }),
  );
}

test(
  'a value may grow to 20 MiB and no further',
  onTimedStore(async ({ docs }) => {
    await docs.insert('a', Buffer.alloc(BODY_BYTES_MAX - 1));
    const { cas } = await docs.binary().append('a', 'x');
    await refused(docs.binary().prepend('a', 'x'), ValueTooLargeError, '20 MiB');
    const stored = await docs.get('a');
    assert.equal(
      [stored.cas, stored.content.length, stored.content.at(-1)],
      [cas, BODY_BYTES_MAX, 120],
    );
  }),
);

test(
  'concurrent appends all land, in order, though they share one buffer',
  onTimedStore(async ({ docs }) => {
    await docs.insert('a', Buffer.alloc(0));
    const shared = Buffer.alloc(1);
    await Promise.all(range(256).map((byte) => docs.binary().append('a', shared.fill(byte))));
    assert.equal(await contentOf(docs, 'a'), Buffer.from(range(256)));
  }),
);

test(
  'a value is compressed only where that pays, and reads the same either way',
  onTimedStore(async (store) => {
    const cases = [
      ['x'.repeat(1023), Datatype.Raw],
      ['x'.repeat(1024), Datatype.Snappy],
      ['€'.repeat(342), Datatype.Snappy],
      [{ lines: Array(500).fill('é') }, Datatype.Json | Datatype.Snappy],
      [Buffer.alloc(100_000, 7), Datatype.Snappy],
      [noise(5000), Datatype.Raw],
    ];
    const check = async ({ docs }) => {
      for (const [index, expected] of cases.entries()) {
        const { content, datatype } = await docs.get(`${index}`);
        assert.equal([content, datatype], expected);
      }
    };
    for (const [index, [value]] of cases.entries()) await store.docs.insert(`${index}`, value);
    assert.ok(store.bucket.stats().liveBytes < 15_000);
    await check(store);
    await check(await store.reopen());
    await checkpoint(store.bucket);
    await check(await store.reopen({ cacheBytes: 0 }));
  }),
);

for (const cacheBytes of [0, 32 << 10]) {
  test(
    `every call sees a compressed value plain, with a cache of ${cacheBytes} bytes`,
    onTimedStore(
      async ({ docs }) => {
        let text = 'ab'.repeat(511);
        await docs.insert('a', text);
        for (const round of range(10)) {
          await docs.binary().append('a', `<${round}`);
          await docs.binary().prepend('a', `${round}>`);
          text = `${round}>${text}<${round}`;
          assert.is((await docs.getAndTouch('a', 10 + round)).content, text);
          const { content, cas, datatype } = await docs.getAndLock('a', 5);
          assert.equal([content, datatype], [text, Datatype.Snappy]);
          text = (await docs.update('a', (current) => `${current}.`, { cas })).content;
          assert.is(text, `${content}.`);
        }
        await docs.upsert('a', `41${' '.repeat(2000)}`);
        assert.is((await docs.binary().increment('a', 1)).value, 42);
        assert.is((await docs.get('a')).datatype, Datatype.Json);
      },
      { cacheBytes },
    ),
  );
}

test.run();
