/** What must hold after every crash. docs/harness.md gives the rule for each. */
export type Invariant =
  | 'durability'
  | 'prefix'
  | 'no-invention'
  | 'sequence'
  | 'index'
  | 'removal'
  | 'convergence'
  | 'corruption'
  | 'liveness'
  | 'feed'
  | 'scan'
  | 'secondary-index'
  | 'export'
  | 'fencing';

export class Violation extends Error {
  /** `check` stands for the caller's own workload or check. */
  readonly invariant: Invariant | 'check';
  /** What led up to it, outermost first. */
  readonly circumstances: string[] = [];

  constructor(invariant: Invariant | 'check', message: string, cause?: unknown) {
    super(message, cause === undefined ? undefined : { cause });
    this.invariant = invariant;
  }
}

export function codeOf(error: unknown): string {
  return (error as { code?: string } | undefined)?.code ?? '';
}

/** The violation that an error amounts to where none was due. */
export function unexpected(error: unknown): Violation {
  if (error instanceof Violation) return error;
  const isDamage = codeOf(error) === 'CORRUPTION';
  return new Violation(isDamage ? 'corruption' : 'liveness', String(error), error);
}

/** Runs `action`, and has any failure in it say that it came about in this circumstance. */
export async function during<Result>(
  circumstance: string,
  action: () => Promise<Result>,
): Promise<Result> {
  try {
    return await action();
  } catch (error) {
    const violation = unexpected(error);
    violation.circumstances.unshift(circumstance);
    throw violation;
  }
}
