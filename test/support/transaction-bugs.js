// Bugs to plant in transactions. Each gives the function that takes it out again.
import { Transaction } from '../../dist/engine/store/index.js';
import { replaceMember } from './simulated.js';

const inPlaceOf = (name, replace) => () => replaceMember(Transaction.prototype, name, replace);

/** `part` of the store has another `method` while a transaction makes the first attempt at its commit. */
const atCommit = (part, method, other) =>
  inPlaceOf(
    'commit',
    (commit) =>
      function () {
        this.deps[part][method] = other;
        const committing = commit.call(this);
        delete this.deps[part][method];
        return committing;
      },
  );

export const TRANSACTION_BUGS = {
  'reads hold nothing': inPlaceOf(
    'head',
    () =>
      function (...call) {
        return this.deps.view.head(...call);
      },
  ),
  'ranges are not watched': inPlaceOf(
    'keys',
    () =>
      function (traversal) {
        return this.withOverlay(this.deps.view.keys(traversal), traversal);
      },
  ),
  'writes under way are overlooked': atCommit('states', 'beingWrittenIn', () => []),
  'a commit leaves the indexes as they are': atCommit('stager', 'clear', () => true),
  'a commit logs no index entries': atCommit('path', 'stageEntries', () => undefined),
};

export async function whilePlanted(plant, work) {
  const undo = plant();
  try {
    return await work();
  } finally {
    undo();
  }
}
