/** The accounts in settledb and in SQLite. */
import { join } from 'node:path';
import { DurabilityLevel, open } from '../../engine/index.js';
import { grouped } from '../compare/grouped.js';
import { openSqlite } from '../compare/sqlite.js';
import { type Account, type AccountStore, PAGE_ROWS } from './accounts.js';

async function settledb(folder: string): Promise<AccountStore> {
  const bucket = await open(folder);
  const accounts = bucket.defaultCollection<Account>();
  await accounts.createIndex('email', { on: 'email', unique: true });
  await accounts.createIndex('city', { on: ['city', 'joined'] });
  const [byEmail, byCity] = [accounts.index('email'), accounts.index('city')];
  const durably = { durabilityLevel: DurabilityLevel.PersistToMajority };
  return {
    add: (key, account) => accounts.insert(key, account),
    persisted: () => bucket.persisted(),
    byEmail: async (email) => (await byEmail.findOne(email))?.content,
    page: async (city, gte) =>
      (await byCity.find(city, { gte, limit: PAGE_ROWS })).map(({ content }) => content),
    transfer: (from, to) =>
      bucket.transaction(async (tx) => {
        const own = tx.collection(accounts);
        const [payer, payee] = [(await own.get(from)).content, (await own.get(to)).content];
        payer.balance--;
        payee.balance++;
        await own.replace(from, payer);
        await own.replace(to, payee);
      }, durably),
    async totalBalance() {
      let total = 0;
      for await (const { content } of accounts.scan()) total += content.balance;
      return total;
    },
    close: () => bucket.close(),
  };
}

/** The indexed fields are columns of their own, so a transfer touches neither index. */
async function sqlite(folder: string): Promise<AccountStore> {
  const db = openSqlite(join(folder, 'accounts.db'));
  db.exec(`
    CREATE TABLE accounts (key TEXT PRIMARY KEY, email TEXT, city TEXT, joined INTEGER, body TEXT);
    CREATE UNIQUE INDEX by_email ON accounts (email);
    CREATE INDEX by_city ON accounts (city, joined);
    PRAGMA synchronous = NORMAL`);
  const insert = db.prepare('INSERT INTO accounts VALUES (?, ?, ?, ?, ?)');
  const update = db.prepare('UPDATE accounts SET body = ? WHERE key = ?');
  const select = (rest: string): ReturnType<typeof db.prepare> =>
    db.prepare(`SELECT body FROM accounts WHERE ${rest}`).pluck();
  const [byKey, byEmail] = [select('key = ?'), select('email = ?')];
  const byCity = select(`city = ? AND joined >= ? ORDER BY joined LIMIT ${PAGE_ROWS}`);
  const parse = (body: unknown): Account => JSON.parse(body as string) as Account;
  const addAll = db.transaction((writes) => {
    for (const { key, value } of writes) {
      const { email, city, joined } = value as Account;
      insert.run(key, email, city, joined, JSON.stringify(value));
    }
  });
  const transferAll = db.transaction((transfers) => {
    for (const { key: from, value: to } of transfers) {
      const [payer, payee] = [parse(byKey.get(from)), parse(byKey.get(to))];
      payer.balance--;
      payee.balance++;
      update.run(JSON.stringify(payer), from);
      update.run(JSON.stringify(payee), to);
    }
  });
  return {
    add: grouped(addAll).put,
    persisted: async () => db.exec('PRAGMA wal_checkpoint(FULL); PRAGMA synchronous = FULL'),
    byEmail: (email) => parse(byEmail.get(email)),
    page: (city, joined) => byCity.all(city, joined).map(parse),
    transfer: (key, value) => transferAll([{ key, value }]),
    transferInGroup: grouped(transferAll).putDurably,
    totalBalance: () =>
      db.prepare("SELECT sum(body ->> 'balance') FROM accounts").pluck().get() as number,
    close: () => db.close(),
  };
}

export const stores = { settledb, sqlite } satisfies Record<
  string,
  (folder: string) => Promise<AccountStore>
>;
