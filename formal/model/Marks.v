(* SPDX-License-Identifier: MIT OR GPL-2.0-only *)
(*
 * A mark says how far a stream has got, as one number that only grows: 0 before the connection is
 * made or accepted, and then 2 for that, 2 for each byte, and 1 for FIN.
 *)
From Pacer.model Require Export Door.

Definition mark bytes (fin : bool) := 2 + 2 * bytes + N.b2n fin.
Definition connected m := N.max m 2.
Definition bytes_in m := connected m / 2 - 1.
Definition has_fin := N.odd.

(* The furthest that some slots can take a stream. FIN needs no room. *)
Definition reach payload slots m := connected m + 2 * payload * slots + 1.

(* How far one slot takes a stream. If that is no further than before, the slot is a dummy. *)
Definition fill payload filled written :=
  if written <=? reach payload 1 filled then N.max (connected filled) written
  else connected filled + 2 * payload.
