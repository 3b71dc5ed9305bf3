/** Accounts with a unique index on their email, and a compound one on their city and the time that they joined. */
import { type Customer, customer, scramble } from '../documents.js';

export interface Account extends Customer {
  joined: number;
}

export const PAGE_ROWS: number = 20;

export function emailOf(id: number): string {
  return `customer${scramble(id)}@example.com`;
}

export function account(id: number): Account {
  return { ...customer(id, 0), email: emailOf(id), joined: scramble(~id) >>> 2 };
}

type Later<Value> = Value | Promise<Value>;

export interface AccountStore {
  add(key: string, account: Account): Promise<unknown>;
  persisted(): Promise<unknown>;
  byEmail(email: string): Later<Account | undefined>;
  /** The first PAGE_ROWS of a city that joined at this time or later. */
  page(city: string, joined: number): Later<Account[]>;
  /** Moves 1 between two balances, and resolves when that would survive a power cut. */
  transfer(from: string, to: string): Later<unknown>;
  /** The same, for a store whose caller can gather transfers into one commit. */
  transferInGroup?(from: string, to: string): Promise<unknown>;
  totalBalance(): Later<number>;
  close(): Later<unknown>;
}
