// Transfers between accounts, as transactions of the official SDK.
import couchbase from 'couchbase';
import * as assert from 'uvu/assert';
import { seeded } from './seeded.js';
import { range } from './store.js';

const OPENING_BALANCE = 1000;

/** A client with these options soon clears up after one that has died. */
export const quickCleanUp = (timeout) => ({
  transactions: { timeout, cleanupConfig: { cleanupWindow: 1000 } },
});

export class Bank {
  /** The keys of the receipts whose transfers the SDK has reported as committed. */
  acknowledged = [];
  isOpen = true;
  #accounts;
  #tried = [];

  constructor(accounts) {
    this.#accounts = range(accounts).map((number) => `account:${number}`);
  }

  async fund(docs) {
    const durably = { durabilityLevel: couchbase.DurabilityLevel.Majority };
    for (const key of this.#accounts) await docs.insert(key, { balance: OPENING_BALANCE }, durably);
  }

  /** Makes one transfer after another while `isOpen`. Each inserts a receipt too, and some are called off. */
  async teller({ client, docs }, seed) {
    const { pick } = seeded(seed);
    for (let count = 1; this.isOpen; count++) {
      const from = pick(this.#accounts);
      const to = pick(this.#accounts.filter((key) => key !== from));
      const [receipt, amount] = [`receipt:${seed}:${count}`, pick([1, 7, 50])];
      const isCalledOff = count % 5 === 0;
      const transfer = async (attempt) => {
        // In one order, or two transfers could wait for each other.
        for (const key of [from, to].sort()) {
          const account = await attempt.get(docs, key);
          const balance = account.content.balance + (key === to ? amount : -amount);
          await attempt.replace(account, { balance });
        }
        await attempt.insert(docs, receipt, { from, to, amount });
        if (isCalledOff) throw new Error('called off');
      };
      this.#tried.push({ receipt, isCalledOff });
      await client
        .transactions()
        .run(transfer)
        .then(
          () => this.acknowledged.push(receipt),
          // A conflict or a failover. The audit shows whether it left anything behind.
          () => {},
        );
    }
  }

  /** Asserts that the balances are exactly what the receipts come to. `read` gives a key's content, if it has any. */
  async audit(read) {
    const expected = Object.fromEntries(this.#accounts.map((key) => [key, OPENING_BALANCE]));
    for (const { receipt, isCalledOff } of this.#tried) {
      const content = await read(receipt);
      if (this.acknowledged.includes(receipt)) assert.ok(content, `${receipt} is there`);
      if (content === undefined) continue;
      assert.not(isCalledOff, `${receipt} was rolled back`);
      expected[content.from] -= content.amount;
      expected[content.to] += content.amount;
    }
    const balances = {};
    for (const key of this.#accounts) balances[key] = (await read(key)).balance;
    const total = Object.values(balances).reduce((sum, balance) => sum + balance);
    assert.is(total, OPENING_BALANCE * this.#accounts.length);
    assert.equal(balances, expected);
  }

  /** Whether a transaction can write every account, as it can once no unfinished one has any. */
  isSettled({ client, docs }) {
    const touchAll = async (attempt) => {
      for (const key of this.#accounts) {
        const account = await attempt.get(docs, key);
        await attempt.replace(account, account.content);
      }
    };
    const done = client.transactions().run(touchAll);
    return done.then(
      ({ unstagingComplete }) => unstagingComplete,
      () => false,
    );
  }
}

/** For `audit`: what a plain `get` of the SDK or of an embedded collection gives. */
export const plainReader = (docs) => (key) =>
  docs.get(key).then(
    ({ content }) => content,
    (error) => (error.name === 'DocumentNotFoundError' ? undefined : Promise.reject(error)),
  );
