/**
 * `npx` and `npm run` start a command with `sh -c`, and pass a SIGTERM on to that shell alone. A shell
 * that stays as the command's parent, as Debian's does, then dies without passing it further. Such a
 * shell waits for its command and so has no other reason to end first.
 *
 * No other parent is watched: under nohup or a process manager, a command outlives its parent on purpose.
 */
import { readFileSync } from 'node:fs';

const POLL_MS: number = 200;
/** An `&` that is not part of `&&` or of a redirection such as `2>&1`. */
const BACKGROUND: RegExp = /(?<![&<>])&(?!&)/;
/** npm gives itself a title such as `npm run start`. */
const NPM_TITLE: RegExp = /^npm(?: |$)/;

interface Link {
  child: number;
  shell: number;
}

/** Found at once, since a shell that has died by the time the command is ready leaves no trace. */
const LINKS: readonly Link[] = linksAbove(process.pid);

/** It never resolves for a command that npm has not started in the foreground, or without `/proc`. */
export function npmShellEnded(): Promise<void> {
  return new Promise((resolve) => {
    if (LINKS.length === 0) return;
    const timer = setInterval(() => {
      if (!LINKS.some(isBroken)) return;
      clearInterval(timer);
      resolve();
    }, POLL_MS).unref();
  });
}

/** A read that fails, as when descriptors run out, says nothing of the shell. */
function isBroken({ child, shell }: Link): boolean {
  return (parentOf(child) ?? shell) !== shell;
}

/** A script may itself run `npx` or `npm run`, and the signal then ends only the outermost shell. */
function linksAbove(child: number): Link[] {
  const parent = parentOf(child);
  if (parent === undefined) return [];
  if (isNpm(parent)) return linksAbove(parent);
  const [, flag, script = ''] = argumentsOf(parent);
  const npm = flag === '-c' && !BACKGROUND.test(script) ? parentOf(parent) : undefined;
  return npm !== undefined && isNpm(npm) ? [{ child, shell: parent }, ...linksAbove(npm)] : [];
}

function isNpm(pid: number): boolean {
  return NPM_TITLE.test(argumentsOf(pid)[0] ?? '');
}

function parentOf(pid: number): number | undefined {
  const digits = /^PPid:\s*(\d+)$/m.exec(procFile(pid, 'status'))?.[1];
  return digits === undefined ? undefined : Number(digits);
}

function argumentsOf(pid: number): string[] {
  return procFile(pid, 'cmdline').split('\0');
}

/** Empty if it cannot be read. */
function procFile(pid: number, name: string): string {
  try {
    return readFileSync(`/proc/${pid}/${name}`, 'utf8');
  } catch {
    return '';
  }
}
