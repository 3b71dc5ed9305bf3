/** The releases of etcd in which a leader that has stalled can revoke leases that are being renewed. */

/** By the minor version of etcd 3. Earlier ones were never fixed, and later ones never had it. */
const FIRST_FIXED_PATCH: Record<number, number> = { 4: 31, 5: 13 };

export function hasLeaseFault(version: string): boolean {
  const [major, minor, patch] = /^(\d+)\.(\d+)\.(\d+)/.exec(version)?.slice(1).map(Number) ?? [];
  return major === 3 && minor! <= 5 && patch! < (FIRST_FIXED_PATCH[minor!] ?? Infinity);
}

export function leaseFaultWarnings(
  members: readonly [address: string, version: string][],
): string[] {
  return members
    .filter(([, version]) => hasLeaseFault(version))
    .map(
      ([address, version]) =>
        `etcd at ${address} is version ${version}, in which a leader that stalls can revoke live leases (etcd issue 15247), and so make every node stop serving and join again: use 3.4.31, 3.5.13 or later`,
    );
}
