/**
 * Every way in which a bucket's handles reach its store. The owner runs a call at once, and an attached
 * bucket sends it there by its name. So a handle is written once, and works in both.
 */
import { join } from './byte-strings.js';
import type { AnyCall, Traits } from './call.js';
import { changeCatalog, configure, readCatalog } from './catalog.js';
import { changeCounter } from './counters.js';
import * as documents from './documents.js';
import { createIndex, dropIndex, listIndexes } from './index-definitions.js';
import { openSnapshot, runTransaction } from './isolation.js';
import { cursorAtStart, openFeed, readFeed } from './live-feed.js';
import { count, getMany, removeAll } from './many-documents.js';
import { countRows, readPage } from './pages.js';
import { readAllCopies, readAnyCopy } from './replicas.js';
import { changeStructure } from './structures.js';
import { lookUp, mutateIn } from './subdocuments.js';
import * as wholeStore from './whole-store.js';

const READ = { effect: 'none' } satisfies Traits;
const FETCH = { effect: 'none', fetches: 'now' } satisfies Traits;
const WRITE = { effect: 'once' } satisfies Traits;
const HOLD = { fetches: 'later', holds: true } satisfies Partial<Traits>;
const LONG = { effect: 'repeatable', stoppable: true, endsAtClose: true } satisfies Traits;

export const ON_COLLECTION = {
  get: { run: documents.get, ...FETCH, decodes: true },
  getMany: { run: getMany, ...FETCH, decodes: true },
  exists: { run: documents.exists, ...READ },
  count: { run: count, ...READ, isKeyless: true },
  lookUp: { run: lookUp, ...FETCH },
  readPage: { run: readPage, ...FETCH, stoppable: true },
  countRows: { run: countRows, ...READ },
  readAnyCopy: { run: readAnyCopy, ...FETCH },
  readAllCopies: { run: readAllCopies, ...FETCH },
  write: { run: documents.write, ...WRITE, failsLater: true },
  removeIfPresent: { run: documents.removeIfPresent, ...WRITE },
  removeAll: { run: removeAll, ...WRITE, stoppable: true },
  restore: { run: documents.restore, ...WRITE },
  touch: { run: documents.touch, ...WRITE },
  getAndTouch: { run: documents.getAndTouch, ...WRITE, fetches: 'later' },
  changeCounter: { run: changeCounter, ...WRITE },
  join: { run: join, ...WRITE },
  mutateIn: { run: mutateIn, ...WRITE },
  changeStructure: { run: changeStructure, ...WRITE, fetches: 'later' },
  update: { run: documents.update, ...WRITE, ...HOLD, awaitsCallback: true },
  lock: { run: documents.lock, effect: 'repeatable', ...HOLD },
  unlock: { run: documents.unlock, effect: 'repeatable' },
  listIndexes: { run: listIndexes, ...READ },
  createIndex: { run: createIndex, ...LONG },
  dropIndex: { run: dropIndex, ...WRITE, isKeyless: true },
} satisfies Record<string, AnyCall>;

export const ON_BUCKET = {
  batch: { run: documents.batch, ...WRITE },
  transaction: {
    run: runTransaction,
    ...WRITE,
    holds: true,
    stoppable: true,
    awaitsCallback: true,
  },
  snapshot: { run: openSnapshot, ...READ, holds: true },
  openFeed: { run: openFeed, ...READ },
  readFeed: { run: readFeed, ...READ, fetches: 'later', endsAtClose: true },
  cursorAtStart: { run: cursorAtStart, ...READ },
  readCatalog: { run: readCatalog, ...READ },
  changeCatalog: { run: changeCatalog, ...WRITE },
  configure: { run: configure, effect: 'repeatable' },
  persisted: { run: wholeStore.persisted, ...READ },
  stats: { run: wholeStore.stats, ...READ },
  settings: { run: wholeStore.settings, ...READ },
  compact: { run: wholeStore.compact, ...LONG },
  checkpoint: { run: wholeStore.checkpoint, effect: 'repeatable' },
  pinFiles: { run: wholeStore.pinFiles, ...READ },
  openContents: { run: wholeStore.openContents, ...READ, holds: true },
  readContents: { run: wholeStore.readContents, ...FETCH },
} satisfies Record<string, AnyCall>;
