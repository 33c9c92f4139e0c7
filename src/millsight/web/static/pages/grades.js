import { createBadge } from "../dom.js";

/** In order of severity. */
export const GRADES = ["release", "hold", "reject"];

export function createGradeBadge(coil) {
  if (coil.grade) return createBadge(coil.grade);
  return coil.stalled ? createBadge("interrupted", "hold") : createBadge(coil.state, "idle");
}
