/** What a write waits for before it is acknowledged. With no replicas, this node is the majority. */
export enum DurabilityLevel {
  /** The operating system has the write. It survives a crash of the process. */
  None = 0,
  /** As `None` on a majority of the copies. */
  Majority = 1,
  /** As `Majority`, and synced on the active copy. It survives a power cut. */
  MajorityAndPersistOnMaster = 2,
  /** Synced on a majority of the copies. */
  PersistToMajority = 3,
}
