(* SPDX-License-Identifier: MIT OR GPL-2.0-only *)
(*
 * The two planes, and the door between them (handoff.h and door.h).
 *
 * A shaper's work is a program. It can tell the filler something, which returns nothing, or ask it
 * a question, whose answer is a value through the door. It has no other way to reach a secret.
 *)
From Coq Require Export Bool List NArith.
Export ListNotations.
#[global] Open Scope N_scope.

Section Planes.
  Context {handoff question public event : Type}.

  Inductive program :=
  | Done (p : public)
  | Tell (h : handoff) (rest : program)
  | Ask (q : question) (rest : N -> program).

  Definition Check q (rest : bool -> program) := Ask q (fun a => rest (0 <? a)).

  (* The secret state holds all else: both fillers, what is inside cells, and the applications. *)
  Record filler (secret : Type) := {
    empty : secret;
    tell : handoff -> secret -> secret;
    answer : question -> secret -> N
  }.
  #[global] Arguments empty {secret}.
  #[global] Arguments tell {secret}.
  #[global] Arguments answer {secret}.

  Record world (secret : Type) := { shown : public; hidden : secret; door : list N }.
  #[global] Arguments shown {secret}.
  #[global] Arguments hidden {secret}.
  #[global] Arguments door {secret}.

  Fixpoint execute {S} (F : filler S) (work : program) (s : S) (values : list N) : world S :=
    match work with
    | Done p => {| shown := p; hidden := s; door := values |}
    | Tell h rest => execute F rest (tell F h s) values
    | Ask q rest => let a := answer F q s in execute F (rest a) s (a :: values)
    end.

  Definition steps {S} (shaper : public -> event -> program) (F : filler S) :=
    fold_left (fun w e => execute F (shaper (shown w) e) (hidden w) (door w)).

  (*
   * The adversary stands for the network, the transport and the hosts' clocks. In each round it
   * sees the whole public state, which holds every packet sent so far, and chooses what happens.
   *)
  Definition adversary := nat -> public -> list event.

  Fixpoint run {S} shaper (start : public) (F : filler S) (A : adversary) (rounds : nat)
      : world S :=
    match rounds with
    | O => {| shown := start; hidden := empty F; door := [] |}
    | S n => let w := run shaper start F A n in steps shaper F (A n (shown w)) w
    end.
End Planes.

Arguments program : clear implicits.
Arguments filler : clear implicits.
Arguments world : clear implicits.
Arguments adversary : clear implicits.
