(* SPDX-License-Identifier: MIT OR GPL-2.0-only *)
(* What exchanges and cover share: the slot generator, the window and the wire (source.c). *)
From Pacer.model Require Export Door.

Inductive side := Client | Server.

Definition peer s := match s with Client => Server | Server => Client end.
Definition serves s := match s with Client => false | Server => true end.

(* A value for each end of each flow. *)
Definition table (A : Type) := list (side * N * A).
Definition same_end s f s' f' := (f =? f') && eqb (serves s) (serves s').

Fixpoint lookup {A} (default : A) (t : table A) s f :=
  match t with
  | [] => default
  | (s', f', a) :: rest => if same_end s' f' s f then a else lookup default rest s f
  end.

Fixpoint store {A} (t : table A) s f (a : A) : table A :=
  match t with
  | [] => [(s, f, a)]
  | (s', f', b) :: rest =>
      if same_end s' f' s f then (s, f, a) :: rest else (s', f', b) :: store rest s f a
  end.

Definition put {A} (m : N -> A) key a := fun k => if k =? key then a else m k.
Definition put2 {A} (m : N -> N -> A) i j a :=
  fun i' j' => if (i' =? i) && (j' =? j) then a else m i' j'.

(* 1, ..., n *)
Definition count_to n := N.peano_rect (fun _ => list N) [] (fun k l => n - k :: l) n.

Record source := { due : N; left : N; spacing : N }.

Definition is_due src now := (0 <? left src) && (due src <=? now).

(*
 * A slot that the network held back shifts the rest, which count from a floor that the transport
 * gives. A late host leaves the floor alone, so the slots that it owes follow at once.
 *)
Definition advance floor src :=
  {| due := N.max (due src) floor + spacing src;
     left := left src - 1;
     spacing := spacing src |}.

(* The first grid point after a time. *)
Definition grid_after grid origin time :=
  if time <? origin then origin else time + grid - (time - origin) mod grid.

(*
 * Slots are full cells. `Other` is a packet of the transport's own: a short cell, a greeting or a
 * keep-alive. An observer sees less than this, since headers are encrypted.
 *)
Inductive packet (header : Type) := Fresh (h : header) | Again (h : header) | Other (size : N).
Arguments Fresh {header}. Arguments Again {header}. Arguments Other {header}.

Record wire (header : Type) := {
  now : N;
  room : side -> N; (* the cells that an end's congestion window and budget still allow *)
  shape : list (N * side * packet header) (* all that was sent, when and by whom; newest first *)
}.
Arguments now {header}. Arguments room {header}. Arguments shape {header}.

Definition silence {H} : wire H := {| now := 0; room := fun _ => 0; shape := [] |}.

Definition wait {H} d (w : wire H) := {| now := now w + d; room := room w; shape := shape w |}.

Definition set_room {H} s n (w : wire H) :=
  let others := room w (peer s) in
  {| now := now w;
     room := fun s' => if eqb (serves s) (serves s') then n else others;
     shape := shape w |}.

Definition emit {H} s (p : packet H) w :=
  {| now := now w; room := room w; shape := (now w, s, p) :: shape w |}.

Definition emit_slot {H} s (p : packet H) w := set_room s (room w s - 1) (emit s p w).

(* What an observer sees: each packet's time, its sender, and its size unless it is a full cell. *)
Definition observed {H} (w : wire H) :=
  map (fun '(t, s, p) => (t, s, match p with Other size => Some size | _ => None end)) (shape w).
