import { InvariantError } from './storage-errors.js';

/**
 * Checks a fact that only a bug in settledb can make false, in production too. Bad input and damaged
 * files get errors of their own. A store that meets an InvariantError writes nothing more.
 */
export function invariant(holds: boolean, fact: string): asserts holds {
  if (!holds) throw new InvariantError(fact);
}
