/** The role of a whole store. A replica takes no writes but the records of its active copy. */
export interface Role {
  isReplica: boolean;
}
