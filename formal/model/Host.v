(* SPDX-License-Identifier: MIT OR GPL-2.0-only *)
(*
 * The order in which the engine takes the model's events (shaper.c). The theorems hold for every
 * order; this one is for the examples, and for the comparison with the engine.
 *)
From Pacer.model Require Import Exchanges.

(* hp_receive(), of a slot. *)
Definition on_cell s f part slot :=
  Arrive s f part slot :: repeat (Complete s f) (N.to_nat parts_in_flight) ++ [Begin s f].

(* hp_receive(), of the acknowledgement that completes a part. *)
Definition on_ack s f := [Acked s f; Begin s f].

(* The timers of hp_prepare(), for flows 1 to n, opened or not. *)
Definition timers s n :=
  let each (events : N -> list event) := flat_map events (count_to n) in
  match s with
  | Client => each (fun f => [Look s f; Open]) ++ each (fun f => [Begin s f])
  | Server => each (fun f => [Timer f; Look s f; Begin s f]) ++ [Looked s]
  end.

(* A flow's turn in the batch. *)
Definition turn s floor f := [Slot s f floor; Begin s f].

(* hp_finish(). `looked` is whether the batch was prepared at a grid point. *)
Definition finish s n (looked : bool) :=
  (if looked && negb (serves s) then [Looked s] else []) ++ map (Release s) (count_to n).
